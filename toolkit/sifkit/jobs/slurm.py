"""Slurm's dialect."""

import re

from sifkit.jobs import shell
from sifkit.jobs.plan import Job
from sifkit.jobs.request import clock

PREFIX = "#SBATCH"
SUBMIT = ("sbatch", "--parsable")
REPLY = r"^(\d+)(?:;\S+)?$"
# The header options that a variable of another name than SBATCH_<OPTION> would override.
IRREGULAR_VARIABLES = {"time": "SBATCH_TIMELIMIT", "mem": "SBATCH_MEM_PER_NODE"}

# Queueing every run at the start would not do: when one succeeds the next is cancelled, and that
# counts as the failure for which the one after is waiting.
CHAIN = """\
# Each run queues the next, which starts only if this one fails or runs out of time.
export SIFKIT_RESTART=${{1:-0}}
if ((SIFKIT_RESTART < {restarts})); then
    next=$(sbatch --parsable --dependency="afternotok:$SLURM_JOB_ID" "$0" $((SIFKIT_RESTART + 1)))
    # A job that is stopped for no reason of Slurm's was cancelled, and takes the next with it.
    trap '[[ $(squeue -h -j "$SLURM_JOB_ID" -o %r) != None ]] || scancel "${{next%;*}}"' TERM
fi
"""


def directives(job: Job) -> list[str]:
    request, shape, gpus = job.request, job.shape, job.request.gpus_per_node
    after = ",".join(":".join((item.condition, *item.jobs)) for item in request.dependencies)
    options = {
        "job-name": _quote(job.name),
        "account": job.account,
        job.batch.queue_option: job.queue.name,
        "nodes": request.nodes,
        "ntasks-per-node": shape.tasks,
        job.batch.gpu_option: gpus and (f"gpu:{gpus}" if job.batch.gpu_option == "gres" else gpus),
        "cpus-per-task": shape.cpus_per_task,
        "mem": shape.memory_gb and f"{shape.memory_gb}G",
        "time": clock(job.seconds),
        "signal": job.warning_seconds and f"{job.signal}@{min(job.warning_seconds, 65535)}",
        "output": f"{job.label}-%j.out",
        "dependency": after,
        "kill-on-invalid-dep": (after or request.restarts) and "yes",
    }
    lines = [f"--{option}={value}" for option, value in options.items() if value]
    # A run that Slurm requeued would queue a second successor.
    return [*lines, "--no-requeue"] if request.restarts else lines


def body(job: Job) -> str:
    request, argv = job.request, job.argv
    lines = [CHAIN.format(restarts=request.restarts)] if request.restarts else []
    if job.shape.cpus_per_task:
        lines.append(
            "export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK  # Slurm 22.05 to 23.02 need it."
        )
    # Without a process manager, each task of an MPI program takes itself for the only one.
    mpi = request.mpi or ("pmi2" if job.tasks > 1 and not request.runs_torchrun else None)
    if ":" in argv:  # srun would start a second program there.
        argv = ("bash", "-c", f"exec {shell.join(argv)}")
    lines.append(shell.join(("srun", *([f"--mpi={mpi}"] if mpi else []), *argv)))
    return "\n".join(lines)


def overriding_variables(script: str) -> set[str]:
    """The variables that sbatch would obey instead of the header of `script`."""
    return {
        IRREGULAR_VARIABLES.get(option, f"SBATCH_{option.upper().replace('-', '_')}")
        for option in re.findall(rf"^{PREFIX} --([\w-]+)", script, re.MULTILINE)
    }


def _quote(name: str) -> str:
    """A value for an #SBATCH line, which has quotes and escapes but cannot hold a line break."""
    if name == shell.label(name):
        return name
    text = "".join(character if character.isprintable() else " " for character in name)
    return '"' + re.sub(r"""["'\\]""", r"\\\g<0>", text) + '"'
