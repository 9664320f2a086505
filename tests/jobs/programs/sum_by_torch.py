"""Add up RANK + 1 over all ranks with gloo."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor(rank + 1)
dist.all_reduce(total)
local = f"{os.environ['LOCAL_RANK']}/{os.environ['LOCAL_WORLD_SIZE']}"
os.write(1, f"rank {rank}/{size} local {local} sum {total.item()}\n".encode())
dist.destroy_process_group()
