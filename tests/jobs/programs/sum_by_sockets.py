"""Add up RANK + 1 over all ranks, meeting where torch.distributed would."""

import os
import socket
import time

rank, size, local_rank, local_size, port = (
    int(os.environ[name])
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")
)
address = os.environ["MASTER_ADDR"], port


def gather():
    with socket.create_server(address) as server:
        server.settimeout(120)
        peers = [server.accept()[0] for _ in range(size - 1)]
    total = 1 + sum(peer.recv(1)[0] for peer in peers)
    for peer in peers:
        peer.sendall(bytes([total]))
    return total


def contribute():
    for _ in range(1200):
        with socket.socket() as master:
            if master.connect_ex(address) == 0:
                master.sendall(bytes([rank + 1]))
                return master.recv(1)[0]
        time.sleep(0.1)
    raise TimeoutError(address)


total = contribute() if rank else gather()
os.write(1, f"rank {rank}/{size} local {local_rank}/{local_size} sum {total}\n".encode())
