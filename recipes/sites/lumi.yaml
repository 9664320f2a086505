version: 1
name: lumi
title: LUMI (CSC, Finland)

detect:
  - variables: {SLURM_CLUSTER_NAME: lumi}
  - paths: [/appl/lumi]
  - lines: {/etc/slurm/slurm.conf: ClusterName=lumi}

runtime:
  paths: [/usr/bin/singularity]

projects: project_*
storage:
  home:
    paths: ["/users/{user}"]
    purpose: settings; 20 GB and 100,000 files
  project:
    paths: ["/project/{project}", "/projappl/{project}"]
    purpose: software and images; 50 GB and 100,000 files
  scratch:
    paths: ["/scratch/{project}"]
    purpose: data and checkpoints; 50 TB and 2 million files
  flash:
    paths: ["/flash/{project}"]
    purpose: data that is read often; 2 TB, billed threefold
  tmp:
    paths: [/tmp]
    purpose: node-local; in a job it is RAM and counts against the job's memory
binds: [/pfs, /scratch, /projappl, /project, /flash, /appl, /var/spool/slurmd]

network_devices: [/dev/cxi0, /sys/class/net/hsn0]
job:
  tmp_in_memory: true
  variables:
    # NCCL_NET_GDR_LEVEL is left out on purpose: see the evidence.
    NCCL_SOCKET_IFNAME: hsn0,hsn1,hsn2,hsn3
    NCCL_CROSS_NIC: 1
    HSA_FORCE_FINE_GRAIN_PCIE: 1
    FI_MR_CACHE_MONITOR: userfaultfd
    FI_CXI_DISABLE_HOST_REGISTER: 1
    FI_CXI_DEFAULT_CQ_SIZE: 131072
    FI_CXI_DEFAULT_TX_SIZE: 2048
    FI_CXI_RX_MATCH_MODE: hybrid
  cpu_variables:
    FI_HMEM_DISABLE_P2P: 1
  slots:
    - {bus: c1, cores: 49-55}
    - {bus: c6, cores: 57-63}
    - {bus: c9, cores: 17-23}
    - {bus: ce, cores: 25-31}
    - {bus: d1, cores: 1-7}
    - {bus: d6, cores: 9-15}
    - {bus: d9, cores: 33-39}
    - {bus: de, cores: 41-47}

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

batch:
  scheduler: slurm
  needs_account: true
  per_gpu: {cores: 7, memory_gb: 60}
  queues:
    - {name: standard-g, hours: 48, nodes: 1024, gpus: 8, cores: 56, memory_gb: 480, whole_nodes: true}
    - {name: small-g, hours: 72, nodes: 4, gpus: 8, cores: 56, memory_gb: 480}
    - {name: dev-g, use: debug, hours: 2, nodes: 8, jobs: 2, gpus: 8, cores: 56, memory_gb: 480}
    - {name: dev-g, use: debug, hours: 1, nodes: 16, jobs: 2, gpus: 8, cores: 56, memory_gb: 480}
    - {name: dev-g, use: debug, hours: 0.5, nodes: 32, jobs: 2, gpus: 8, cores: 56, memory_gb: 480}
    - {name: standard, hours: 48, nodes: 512, cores: 128, memory_gb: 224, whole_nodes: true}
    - {name: small, hours: 72, nodes: 4, cores: 128}
    - {name: debug, use: debug, hours: 0.5, nodes: 4, jobs: 2, cores: 128}
    - {name: largemem, use: named, hours: 24, nodes: 1}

evidence:
  - about: detect
    status: documented
    date: 2026-02
    note: The support team's own tools look for ClusterName=lumi in slurm.conf.
  - about: detect
    status: inferred
    date: 2026-12
    note: The variable follows from that name. Host names are shared with other Cray systems.
  - about: runtime
    status: documented
    date: 2026-04
    note: SingularityCE 4.1.3 on every node, no module, no user namespaces (LUMI course).
  - about: runtime.paths
    status: inferred
    date: 2026-12
    note: The usual place of a system package; only the command's name is documented.
  - about: projects
    status: documented
    date: 2026-05
    note: The Slurm account and the Unix group are both project_N (LUMI AI Guide, lumi-tools).
  - about: storage
    status: documented
    date: 2024-10
    note: Paths and quotas (user guide). The project folders are symbolic links into /pfs.
  - about: binds
    status: documented
    date: 2026-04
    note: The set of the site's own bindings modules; slurmd's folder is for MPI (LUMI course).
  - about: network_devices
    status: inferred
    date: 2026-12
    note: The interfaces hsn0 to hsn3 are documented; the device's name is Slingshot's usual one.
  - about: job.tmp_in_memory
    status: documented
    date: 2026-05
    note: User guide and LUMI AI Guide.
  - about: job.variables
    status: documented
    date: 2026-04
    note: >-
      HPE's RCCL tuning guide and the LUMI course. Its rendezvous settings need an srun flag and are
      left out.
  - about: job.variables.FI_MR_CACHE_MONITOR
    status: documented
    date: 2026-09-15
    note: Prevents hangs on older AI Factory images (LUMI AI Guide). An image's own value wins.
  - about: job.variables
    status: inferred
    date: 2026-05
    note: >-
      Sources disagree on NCCL_NET_GDR_LEVEL. HPE says PHB, which hangs the ROCm 7.0 image across
      nodes, so it stays unset.
  - about: job.cpu_variables
    status: documented
    date: 2026-10-28
    note: The AI Factory images' entry point sets it, and `exec` skips that entry point.
  - about: job.slots
    status: documented
    date: 2026-05
    note: CPU masks and PCI addresses (LUMI AI Guide and course); for whole nodes only.
  - about: gpus
    status: documented
    date: 2026-02
    note: >-
      Four MI250X a node, as eight GCDs. The ROCm 6.3.4 driver serves ROCm 6.1 to 7.0 (system update
      notes). ROCm 7.2.4 is announced for January 2027.
  - about: gpus.rocm_tolerated
    status: inferred
    date: 2026-10-28
    note: >-
      The AI Factory's ROCm 7.2.4 image passes its release tests, though no driver update is known.
  - about: build
    status: inferred
    date: 2026-12
    note: >-
      The CPU level follows from the EPYC 7A53. The glibc is the image's own, a choice of ours.
  - about: build.linux
    status: documented
    date: 2026-01-26
    note: Kernel 6.4.0, in a report to the AI Factory's recipes.
  - about: build.images
    status: documented
    date: 2026-11-23
    note: AI Factory release notes. Releases before 20261028_090706 trust a compromised root CA.
  - about: build.images
    status: inferred
    date: 2026-12
    note: >-
      The Docker Hub tags of the ROCm 7.0 and 6.4 images follow the naming rule but are unconfirmed.
  - about: build.preload
    status: documented
    date: 2026-03-13
    note: Upstream torch wheels load their own RCCL and miss Slingshot (AI Factory's recipes).
  - about: batch
    status: documented
    date: 2026-04
    note: >-
      Partitions and their limits (user guide; the course agrees on the times), and each GCD's share
      of 7 cores and 60 GB (LUMI AI Guide).
  - about: batch.queues
    status: inferred
    date: 2026-12
    note: >-
      A CPU node's 128 cores and 224 GB are unchecked. The user guide also gives dev-g three hours
      at most, but for no stated number of nodes, so two are the limit here.
