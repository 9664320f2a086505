"""Write the script of a job, and submit it."""

import os
import re
import secrets
import shutil
from pathlib import Path

from sifkit.core import process, progress
from sifkit.core.errors import SifkitError
from sifkit.core.files import write_atomically
from sifkit.imagefile import open_image
from sifkit.jobs.plan import Job
from sifkit.jobs.schedulers import SCHEDULERS, Scheduler

WARNING = "export HPCRUN_WARNING={signal}  # hpcrun turns SIGURG into this, if there is a handler."
# If sifkit runs in a job, these describe that job, and the new one must not inherit them.
OWN_VARIABLES = ("SIFKIT_RESTART", "HPC_ARRAY_INDEX", "SLURM_ARRAY_TASK_ID", "HPCRUN_WARNING")


def render(job: Job) -> str:
    scheduler = SCHEDULERS[job.batch.scheduler]
    if job.request.mpi and not scheduler.starts_mpi:
        raise SifkitError("only Slurm can start MPI ranks in an image", hint="leave out --mpi")
    directives = [*scheduler.directives(job), *job.queue.directives, *job.request.directives]
    lines = ["#!/bin/bash", *(f"{scheduler.prefix} {line}" for line in directives), ""]
    if job.warning_seconds:
        lines.append(WARNING.format(signal=job.signal))
    if job.request.array:
        lines.append(f"export HPC_ARRAY_INDEX={scheduler.array_index(job.request.array)}")
    return "\n".join([*lines, scheduler.body(job), ""])


def submit(job: Job, script: str) -> str:
    """Submit `script` from the working folder, and return the job's id."""
    scheduler = SCHEDULERS[job.batch.scheduler]
    program = scheduler.submit_command[0]
    if not shutil.which(program):
        raise SifkitError(
            f"cannot submit from this machine: it has no {program}",
            hint="run this on the site's login node, or leave out --submit and copy the script",
        )
    with open_image(Path(job.request.image)):
        pass  # A missing or damaged image should fail now, not after hours in the queue.
    if scheduler.needs_script_file:
        reply = _submit_file(scheduler, job, script)
    else:
        reply = _run(scheduler, script=script)
    if not (match := re.search(scheduler.job_id_pattern, reply, re.MULTILINE)):
        raise SifkitError(
            f"{program} gave no job id: {reply.strip() or 'it printed nothing'}",
            hint="look at the queue before you submit again",
        )
    return match[1]


def _submit_file(scheduler: Scheduler, job: Job, script: str) -> str:
    """For a scheduler that keeps no copy of the script, and reads the file when the job starts."""
    path = Path(f"{job.label}-{secrets.token_hex(3)}.sh")
    write_atomically(path, script.encode(), mode=0o777)
    try:
        reply = _run(scheduler, f"./{path}")
    except SifkitError:
        path.unlink()
        raise
    progress.note(f"the job will run the file {path}; keep it until the job has ended")
    return reply


def _run(scheduler: Scheduler, *arguments: str, script: str = "") -> str:
    """Run the submit command with the user's umask and environment, which the job inherits."""
    argv = [*scheduler.submit_command, *arguments]
    unwanted = {*OWN_VARIABLES, *scheduler.overriding_variables(script)}
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    try:
        return process.run(argv, env=environment, stdin=script, umask=process.USERS_UMASK)
    except process.CommandError as error:
        raise SifkitError(
            f"{argv[0]} refused the job:\n{error.output}",
            hint="leave out --submit to see the script",
        ) from None
