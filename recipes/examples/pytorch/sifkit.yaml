# With no version given, each site gets a torch that runs on its GPUs.
version: 1
name: pytorch
pip:
  - torch
  - numpy
tests:
  - python -c "import torch; print(torch.ones(3).sum())"
