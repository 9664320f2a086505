"""Run a function in a Dask worker that is a Slurm job, with no setting that concerns the image."""

import os
import sys

from dask_jobqueue import SLURMCluster


def where(number):
    return f"task {number} job {'SLURM_JOB_ID' in os.environ} prefix {sys.prefix}"


loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with SLURMCluster(n_workers=1, cores=1, memory="1GB", scheduler_options=loopback) as cluster:
    client = cluster.get_client()
    client.wait_for_workers(1, timeout=300)
    print(*client.gather(client.map(where, [0, 1])), sep="\n")
