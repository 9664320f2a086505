version: 1
name: mn5
gpus:
  vendor: nvidia
  models:
    - {name: H100, target: "9.0"}
  driver: "535.86.10"
build:
  linux: "5.14"
  cpu: x86_64_v3
  with_nccl: [rdma-core]
