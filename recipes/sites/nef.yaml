version: 1
name: nef
title: NEF (Inria Sophia Antipolis) as its 2018 guide describes it; succeeded by abaca

detect:
  - hostname: nef*.inria.fr
  - hostname: nef-frontal
  - hostname: nef-devel*
  - hostname: nefgpu*

runtime:
  modules: [apptainer, singularity]
  advice: >-
    the only runtime seen on NEF, Singularity 2.5.2, cannot run SIF images; build an image for the
    nodes' glibc, which needs no runtime, or look for one with `module avail`, or move to Abaca

projects: "*"
storage:
  home:
    paths: ["/home/{user}"]
    purpose: settings and source code; 150 GB
  project:
    paths: ["/data/{project}/share"]
    purpose: the team's shared files, on BeeGFS
  scratch:
    paths: ["/data/{project}/user/{user}"]
    purpose: your data and checkpoints, on BeeGFS
  tmp:
    paths: [/local/tmp, /tmp]
    purpose: node-local
binds: [/data, /local]

gpus:
  vendor: nvidia
  models:
    - {name: GTX Titan X, target: "5.2"}
    - {name: GTX 1080 and 1080 Ti, target: "6.1"}
  driver: "525.60.13"

build:
  linux: "3.10"

batch:
  scheduler: oar
  gpu_resource: gpunum
  queues:
    - {gpus: 8, directives: ["-p gpu='YES' and gpucapability>='5.2'"]}
    - {gpus: 0}

evidence:
  - about: detect
    status: documented
    date: 2018
    note: The site guide gives the host names. The nodes moved to Abaca during 2025.
  - about: runtime
    status: inferred
    date: 2026-12
    note: >-
      One public script, which is probably for NEF, loads singularity/2.5.2. We found no newer
      module.
  - about: projects
    status: inferred
    date: 2026-12
    note: We assume that a team's folder has the same name as its Unix group.
  - about: storage
    status: documented
    date: 2018
    note: The site guide gives the paths.
  - about: binds
    status: seen
    date: 2026-12
    note: The script that loads singularity/2.5.2 binds these two paths.
  - about: gpus
    status: documented
    date: 2018
    note: >-
      The site guide gives these models. This recipe leaves out one older node (compute capability
      3.7), and newer GPUs that were added later.
  - about: gpus.driver
    status: inferred
    date: 2026-12
    note: Unknown. This recipe assumes the oldest driver that runs CUDA 12.
  - about: build
    status: inferred
    date: 2026-12
    note: The version of bash in the site guide suggests CentOS 7.
  - about: batch
    status: documented
    date: 2018
    note: The resource gpunum and the properties gpu and gpucapability are in the site's guide.
  - about: batch.queues
    status: inferred
    date: 2026-12
    note: >-
      No limit is known. The limit of eight GPUs on a node is a high guess, so OAR may still refuse
      a job.
