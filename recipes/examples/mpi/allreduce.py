"""Sum an array over all ranks, check the result, and print how long that takes.

    sifkit build sifkit.yaml --site lumi -o mpi.sif
    sifkit job mpi.sif --site lumi --account NAME --nodes 2 --tasks-per-node 8 --time 5m \
        --submit -- python allreduce.py
"""

import numpy as np
from mpi4py import MPI

ROUNDS = 10

world = MPI.COMM_WORLD
mine = np.full(1 << 21, world.rank, dtype=np.float64)
total = np.empty_like(mine)

world.Allreduce(mine, total)  # The first call also opens the connections, so it is not timed.
start = MPI.Wtime()
for _ in range(ROUNDS):
    world.Allreduce(mine, total)
seconds = (MPI.Wtime() - start) / ROUNDS
assert (total == sum(range(world.size))).all()

nodes = world.gather(MPI.Get_processor_name())
if world.rank == 0:
    library, _ = MPI.get_vendor()
    print(f"{library}: {world.size} ranks on {', '.join(sorted(set(nodes)))}")
    print(f"an all-reduce of {mine.nbytes >> 20} MiB takes {seconds * 1000:.1f} ms")
