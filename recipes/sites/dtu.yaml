version: 1
name: dtu
gpus:
  vendor: nvidia
  models:
    - {name: H100 PCIe, target: "9.0"}
  driver: "525.60.13"
build:
  linux: "5.14"
  cpu: x86_64_v3
