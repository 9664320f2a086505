version: 1
name: mn5
title: MareNostrum 5 ACC (BSC, Spain)

detect:
  - variables: {BSC_MACHINE: mn5}
  - variables: {SLURM_CLUSTER_NAME: marenostrum5}

runtime:
  # Prefer 4.1.5. The default, 3.11.5, does not bind all of the GPU driver's libraries.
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
    purpose: node-local NVMe, emptied after the job; the site does not allow you to use /tmp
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
  network:
    name: InfiniBand
    library: libibverbs.so.1
    advice: add rdma-core to the spec's conda packages, and build the image with --site mn5
    reference:
      gb_per_second: 100
      tasks_per_node: 4
      conditions: the line rate of a node's four adapters of 200 Gb/s; not a measurement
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
  max_array_index: 1000
  login_host: alogin1.bsc.es
  transfer_hosts: [transfer1.bsc.es, transfer2.bsc.es, transfer3.bsc.es, transfer4.bsc.es]
  queues:
    - {name: acc_ehpc, hours: 72, nodes: 100, jobs: 366, gpus: 4, cores: 80}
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
    note: BSC_MACHINE and the cluster's name appear in public job logs.
  - about: detect
    status: inferred
    date: 2026-12
    note: Slurm should set SLURM_CLUSTER_NAME to that cluster name.
  - about: runtime
    status: seen
    date: 2026-09
    note: >-
      SingularityCE 3.11.5 and 4.1.5 are available only as modules. User namespaces are disabled.
  - about: projects
    status: seen
    date: 2026-12
    note: In the scripts that we saw, the group name in the folder's path is also the Slurm account.
  - about: storage
    status: seen
    date: 2026-12
    note: The paths, the home quota and the rule about /tmp appear in users' scripts and notes.
  - about: storage.project
    status: documented
    date: 2026-12
    note: A site guide says that /gpfs/projects is backed up and /gpfs/scratch is not.
  - about: binds
    status: seen
    date: 2026-12
    note: Job scripts bind /gpfs, and some of them also bind /apps.
  - about: network_devices
    status: inferred
    date: 2026-12
    note: These paths follow from the device names in the NCCL settings.
  - about: job.internet
    status: seen
    date: 2026-12
    note: Only two login nodes, which are for staff, can connect to the internet.
  - about: job.variables
    status: seen
    date: 2026-12
    note: Public job scripts commonly set these variables.
  - about: job.fabric_variables
    status: seen
    date: 2026-12
    note: >-
      The same scripts set this. It should make NCCL fail with an error, instead of silently falling
      back to TCP.
  - about: job.network
    status: documented
    date: 2026-12
    note: NCCL's source code shows that it reaches InfiniBand only through libibverbs.
  - about: job.network.reference
    status: inferred
    date: 2026-12
    note: >-
      We found no published all-reduce figure. This one assumes that each of the four adapters is
      InfiniBand NDR200.
  - about: job.slots
    status: inferred
    date: 2026-12
    note: >-
      This comes from published output of `nvidia-smi topo -m`. The output matches the site's nodes,
      but does not name the site.
  - about: gpus
    status: documented
    date: 2026-12
    note: The site guide says that each node has four H100 GPUs with 64 GB.
  - about: gpus.driver
    status: seen
    date: 2026-04-24
    note: >-
      Job logs have shown this version since 2024. One source reports 595 in 2026-11. An image for
      535 runs on both.
  - about: build
    status: seen
    date: 2026-03
    note: RHEL 9.2 and its kernel version appear in job logs.
  - about: build.cpu
    status: inferred
    date: 2026-12
    note: Any server with H100 GPUs should have at least this CPU level.
  - about: build.with_nccl
    status: documented
    date: 2026-12
    note: >-
      NCCL's source code shows that it loads libibverbs and libmlx5. The runtime's `--nv` supplies
      neither.
  - about: batch
    status: seen
    date: 2026-12
    note: >-
      This comes from public job scripts and users' notes. The QoS selects the partition, and each
      GPU comes with 20 cores. The node limits of acc_resa, acc_resb and acc_resc have only one
      source.
  - about: batch.max_array_index
    status: inferred
    date: 2026-12
    note: This is Slurm's default. We have not seen the site's MaxArraySize.
  - about: batch.transfer_hosts
    status: seen
    date: 2026-12
    note: >-
      Users' scripts and notes copy to /gpfs through the transfer hosts, and submit on alogin1. They
      say that a login node ends a process after 300 CPU seconds.
  - about: batch.queues
    status: inferred
    date: 2026-12
    note: >-
      gp_ehpc and its 112 cores appear in public scripts. Its time limit is copied from acc_ehpc,
      and the limits of gp_debug are copied from acc_debug.
  - about: batch.per_gpu.min_cores
    status: inferred
    date: 2026-12
    note: Scripts ask for 20 cores with each GPU. We have not checked that the site refuses fewer.
