"""The batch schedulers that sifkit writes scripts for.

To add one, write a file in this folder with the functions that `Scheduler` lists, add a row to
SCHEDULERS, and add its name to `Batch.scheduler` in sites/batch.py so that recipes can use it.
hpcrun learns about a running job from the scheduler's variables: see site.py, job.py and ranks.py
in toolkit/hpcrun.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sifkit.jobs.array import Array
from sifkit.jobs.plan import Job
from sifkit.jobs.schedulers import lsf, oar, slurm


@dataclass(frozen=True, kw_only=True)
class Scheduler:
    prefix: str  # Starts each line of the script's header.
    directives: Callable[[Job], list[str]]  # The lines of the header, without the prefix.
    body: Callable[[Job], str]  # The rest of the script.
    array_index: Callable[[Array], str]  # Bash for a task's index, counted as the user wrote it.
    first_log: Callable[[Job, str], str]  # Given the job's id, the log of its first task.
    submit_command: tuple[str, ...]
    job_id_pattern: str  # Finds the job's id in the output of the submit command.
    needs_script_file: bool = False  # Otherwise the script is passed on standard input.
    starts_mpi: bool = False
    # Given a script, the environment variables that would override its header.
    overriding_variables: Callable[[str], set[str]] = lambda script: set()

    @property
    def program(self) -> str:
        return self.submit_command[0]


SCHEDULERS = {
    "slurm": Scheduler(
        prefix="#SBATCH",
        directives=slurm.directives,
        body=slurm.body,
        array_index=slurm.array_index,
        first_log=slurm.first_log,
        submit_command=("sbatch", "--parsable"),
        job_id_pattern=r"^(\d+)(?:;\S+)?$",
        starts_mpi=True,
        overriding_variables=slurm.overriding_variables,
    ),
    "lsf": Scheduler(
        prefix="#BSUB",
        directives=lsf.directives,
        body=lsf.body,
        array_index=lsf.array_index,
        first_log=lsf.first_log,
        submit_command=("bsub",),
        job_id_pattern=r"^Job <(\d+)> is submitted",
    ),
    "oar": Scheduler(
        prefix="#OAR",
        directives=oar.directives,
        body=oar.body,
        array_index=oar.array_index,
        first_log=oar.first_log,
        submit_command=("oarsub", "-S"),
        job_id_pattern=r"^OAR_JOB_ID=(\d+)$",
        needs_script_file=True,
    ),
}


def scheduler_of(job: Job) -> Scheduler:
    return SCHEDULERS[job.batch.scheduler]
