version: 1
name: mn5
title: MareNostrum 5 ACC (BSC, Spain)

detect:
  - variables: {BSC_MACHINE: mn5}
  - variables: {SLURM_CLUSTER_NAME: marenostrum5}

runtime:
  # 4.1.5 first: the default 3.11.5 does not pass on all of the driver's libraries.
  paths:
    - /apps/GPP/SINGULARITY/4.1.5/bin/singularity
    - /apps/GPP/SINGULARITY/3.11.5/bin/singularity
  modules: [singularity/4.1.5, singularity]

projects: "*"
storage:
  home:
    paths: ["{HOME}"]
    purpose: settings and source code; 80 GB
  project:
    paths: ["/gpfs/projects/{project}"]
    purpose: images and results; backed up
  scratch:
    paths: ["/gpfs/scratch/{project}"]
    purpose: data and checkpoints; not backed up
  tmp:
    paths: ["/scratch/tmp/{job}", "{TMPDIR}"]
    purpose: node-local NVMe, wiped after the job; using /tmp is against policy
binds: [/gpfs, /apps]

network_devices: [/dev/infiniband, /sys/class/infiniband/mlx5_0, /sys/class/net/ib0]
job:
  internet: false
  variables:
    NCCL_SOCKET_IFNAME: ib0,ib1,ib2,ib3
    NCCL_IB_DISABLE: 0
    NCCL_NVLS_ENABLE: 0
  fabric_variables:
    NCCL_NET: IB
  slots:
    - {bus: 1b, adapter: mlx5_0}
    - {bus: 2c, adapter: mlx5_1}
    - {bus: 9d, adapter: mlx5_4}
    - {bus: ad, adapter: mlx5_5}

gpus:
  vendor: nvidia
  models:
    - {name: H100, target: "9.0"}
  driver: "535.86.10"

build:
  linux: "5.14"
  cpu: x86_64_v3
  with_nccl: [rdma-core]

batch:
  scheduler: slurm
  needs_account: true
  queue_option: qos
  gpu_option: gres
  per_gpu: {cores: 20, min_cores: 20}
  queues:
    - {name: acc_ehpc, hours: 72, nodes: 100, gpus: 4, cores: 80}
    - {name: acc_debug, use: debug, hours: 2, nodes: 8, jobs: 1, gpus: 4, cores: 80}
    - {name: acc_resa, use: named, hours: 72, nodes: 100, gpus: 4, cores: 80}
    - {name: acc_resb, use: named, hours: 48, nodes: 100, gpus: 4, cores: 80}
    - {name: acc_resc, use: named, hours: 24, nodes: 10, gpus: 4, cores: 80}
    - {name: acc_training, use: named, hours: 48, nodes: 4, gpus: 4, cores: 80}
    - {name: gp_ehpc, hours: 72, cores: 112}
    - {name: gp_debug, use: debug, hours: 2, jobs: 1, cores: 112}

evidence:
  - about: detect
    status: seen
    date: 2026-04
    note: BSC_MACHINE and the cluster's name, in public job logs.
  - about: detect
    status: inferred
    date: 2026-12
    note: SLURM_CLUSTER_NAME follows from that name.
  - about: runtime
    status: seen
    date: 2026-09
    note: SingularityCE 3.11.5 and 4.1.5, as modules only; no user namespaces.
  - about: projects
    status: seen
    date: 2026-12
    note: The folder's group is the Slurm account in the scripts seen.
  - about: storage
    status: seen
    date: 2026-12
    note: Paths, the home quota and the rule about /tmp, in users' scripts and notes.
  - about: storage.project
    status: documented
    date: 2026-12
    note: A site guide says that projects is backed up and scratch is not.
  - about: binds
    status: seen
    date: 2026-12
    note: Job scripts bind /gpfs, and some /apps.
  - about: network_devices
    status: inferred
    date: 2026-12
    note: From the names in the NCCL settings.
  - about: job.internet
    status: seen
    date: 2026-12
    note: No outbound connections, apart from two login nodes for staff.
  - about: job.variables
    status: seen
    date: 2026-12
    note: Common to public job scripts.
  - about: job.fabric_variables
    status: seen
    date: 2026-12
    note: In the same scripts. It should turn a silent fall back to TCP into an error.
  - about: job.slots
    status: inferred
    date: 2026-12
    note: From a published `nvidia-smi topo -m` that matches the node but does not name the site.
  - about: gpus
    status: documented
    date: 2026-12
    note: Four H100 with 64 GB a node (site guide).
  - about: gpus.driver
    status: seen
    date: 2026-04-24
    note: In job logs since 2024. One source reports 595 in 2026-11; what suits 535 runs on both.
  - about: build
    status: seen
    date: 2026-03
    note: RHEL 9.2 and its kernel, in job logs.
  - about: build.cpu
    status: inferred
    date: 2026-12
    note: A lower bound for any server that holds H100s.
  - about: build.with_nccl
    status: documented
    date: 2026-12
    note: NCCL's source loads libibverbs and libmlx5, and `--nv` supplies neither.
  - about: batch
    status: seen
    date: 2026-12
    note: >-
      Public job scripts and users' notes. The QoS picks the partition, and each GPU comes with 20
      cores. The node limits of acc_resa, acc_resb and acc_resc have one source.
  - about: batch.queues
    status: inferred
    date: 2026-12
    note: >-
      gp_ehpc and its 112 cores appear in public scripts. Its time limit, and all of gp_debug, are
      taken from their GPU twins.
  - about: batch.per_gpu.min_cores
    status: inferred
    date: 2026-12
    note: Scripts ask for 20 cores with each GPU; that fewer are refused is unchecked.
