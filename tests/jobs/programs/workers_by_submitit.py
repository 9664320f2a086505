"""Run a function in two Slurm jobs, with no setting that concerns the image."""

import os
import sys

import submitit


def where(number):
    return f"task {number} job {'SLURM_JOB_ID' in os.environ} prefix {sys.prefix}"


executor = submitit.AutoExecutor(folder="logs")
for job in executor.map_array(where, [0, 1]):
    print(job.result())
