version: 1
name: lumi
gpus:
  vendor: amd
  models:
    - {name: MI250X, target: gfx90a}
  rocm_oldest: "6.1"
  rocm_newest: "7.0"
  rocm_tolerated: "7.2"
build:
  glibc: "2.34"
  linux: "6.4"
  cpu: x86_64_v3
  images:
    - with_torch: docker.io/lumiaifactory/lumi-multitorch:torch-u24r72f21m50t211-20261028_090706
      without_torch: docker.io/lumiaifactory/lumi-multitorch:mpich-u24r72f21m50t211-20261028_090706
      torch: "2.11.0"
      python: "3.12"
      rocm: "7.2"
    - with_torch: docker.io/lumiaifactory/lumi-multitorch:torch-u24r70f21m50t210-20261123_101228
      without_torch: docker.io/lumiaifactory/lumi-multitorch:mpich-u24r70f21m50t210-20261123_101228
      torch: "2.10.0"
      python: "3.12"
      rocm: "7.0"
    - with_torch: docker.io/lumiaifactory/lumi-multitorch:torch-u24r64f21m43t29-20261123_101228
      without_torch: docker.io/lumiaifactory/lumi-multitorch:mpich-u24r64f21m43t29-20261123_101228
      torch: "2.9.1"
      python: "3.12"
      rocm: "6.4"
  preload: [libfabric.so.1, librccl.so.1]
