"""Write a job's script in its scheduler's dialect, and hand it over."""

import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sifkit.core import process, progress
from sifkit.core.errors import SifkitError
from sifkit.core.files import write_atomically
from sifkit.imagefile import open_image
from sifkit.jobs import lsf, oar, slurm
from sifkit.jobs.plan import Job


class Dialect(Protocol):
    PREFIX: str  # Of each line of the header.
    REPLY: str  # Finds the job id in what SUBMIT prints.

    @property
    def SUBMIT(self) -> Sequence[str]: ...

    def directives(self, job: Job) -> list[str]: ...

    def body(self, job: Job) -> str: ...


DIALECTS: dict[str, Dialect] = {"slurm": slurm, "lsf": lsf, "oar": oar}


def render(job: Job) -> str:
    dialect = DIALECTS[job.batch.scheduler]
    header = [
        f"{dialect.PREFIX} {line}" for line in (*dialect.directives(job), *job.queue.directives)
    ]
    return "\n".join(["#!/bin/bash", *header, "", dialect.body(job), ""])


def submit(job: Job) -> str:
    """Submit `job` from the working folder, and return its id."""
    dialect, script = DIALECTS[job.batch.scheduler], render(job)
    program = dialect.SUBMIT[0]
    if not shutil.which(program):
        raise SifkitError(
            f"cannot submit from this machine: it has no {program}",
            hint="run this on the site's login node, or leave out --submit and copy the script",
        )
    with open_image(Path(job.request.image)):
        pass  # A missing or damaged image should fail now, not after hours in the queue.
    reply = _submit_file(job, script) if dialect is oar else _run(dialect.SUBMIT, script)
    if not (match := re.search(dialect.REPLY, reply, re.MULTILINE)):
        raise SifkitError(
            f"{program} gave no job id: {reply.strip() or 'it printed nothing'}",
            hint="look at the queue before you submit again",
        )
    return match[1]


def _submit_file(job: Job, script: str) -> str:
    """OAR keeps no copy of a script: it runs the file, however much later."""
    path = Path(f"{job.label}-{secrets.token_hex(3)}.sh")
    write_atomically(path, script.encode(), mode=0o777)
    try:
        reply = _run((*oar.SUBMIT, f"./{path}"))
    except SifkitError:
        path.unlink()
        raise
    progress.note(f"OAR runs {path}; keep it until the job has ended")
    return reply


def _run(argv: Sequence[str], script: str = "") -> str:
    """Run a submit command with the user's umask and environment, which the job inherits."""
    unwanted = {"SIFKIT_RESTART", *slurm.overriding_variables(script)}
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}
    try:
        return process.run(argv, env=environment, stdin=script, umask=process.USERS_UMASK)
    except process.CommandError as error:
        raise SifkitError(
            f"{argv[0]} refused the job:\n{error.output}",
            hint="leave out --submit to see the script",
        ) from None
