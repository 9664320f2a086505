version: 1
name: nef
gpus:
  vendor: nvidia
  models:
    - {name: GTX Titan X, target: "5.2"}
    - {name: GTX 1080 and 1080 Ti, target: "6.1"}
  driver: "525.60.13"
build:
  linux: "3.10"
