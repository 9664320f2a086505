"""Add up RANK + 1 over all ranks with MPI."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
local = f"{os.environ['LOCAL_RANK']}/{os.environ['LOCAL_WORLD_SIZE']}"
os.write(1, f"rank {world.rank}/{world.size} local {local} sum {total}\n".encode())
