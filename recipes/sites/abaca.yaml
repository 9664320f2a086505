version: 1
name: abaca
gpus:
  vendor: nvidia
  models:
    - {name: GTX Titan X, target: "5.2"}
    - {name: GTX 1080 and 1080 Ti, target: "6.1"}
    - {name: V100, target: "7.0"}
    - {name: "RTX 2080 Ti, RTX 6000 and T4", target: "7.5"}
    - {name: A100, target: "8.0"}
    - {name: A40 and A6000, target: "8.6"}
    - {name: L40 and L40S, target: "8.9"}
    - {name: H100 NVL, target: "9.0"}
  driver: "580.95.05"
build:
  linux: "5.10"
