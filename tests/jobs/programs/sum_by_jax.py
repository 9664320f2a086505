"""Add up RANK + 1 over all ranks with JAX."""

import os

import jax
from jax.experimental.multihost_utils import process_allgather

jax.distributed.initialize()
rank, size = jax.process_index(), jax.process_count()
total = process_allgather(jax.numpy.array(rank + 1)).sum()
local = f"{os.environ['LOCAL_RANK']}/{os.environ['LOCAL_WORLD_SIZE']}"
os.write(1, f"rank {rank}/{size} local {local} sum {total}\n".encode())
