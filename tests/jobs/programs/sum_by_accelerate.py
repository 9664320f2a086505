"""Add up RANK + 1 over all ranks with accelerate."""

import os

import torch
from accelerate import Accelerator

# The test cluster's GPUs are pretend ones.
accelerator = Accelerator(cpu="CUDA_VISIBLE_DEVICES" in os.environ)
rank, size = accelerator.process_index, accelerator.num_processes
total = accelerator.reduce(torch.tensor(rank + 1), "sum")
local = f"{accelerator.local_process_index}/{os.environ['LOCAL_WORLD_SIZE']}"
os.write(1, f"rank {rank}/{size} local {local} sum {total.item()}\n".encode())
accelerator.end_training()
