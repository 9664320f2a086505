"""Batch scripts for LSF."""

import math

from sifkit.core.errors import SifkitError
from sifkit.jobs import tasks
from sifkit.jobs.array import Array
from sifkit.jobs.plan import HARMLESS_SIGNAL, Job, check_highest_index

CONDITIONS = {"afterok": "done", "afternotok": "exit", "afterany": "ended", "after": "started"}

MEMORY_NOTE = (
    "# LSF ends this job if it uses over {gb} GB. For more, use `sifkit job --memory GB`.\n"
)

RESTARTS = """\
# Each run submits the next run, which starts only if this one fails or runs out of time.
export SIFKIT_RESTART=${{SIFKIT_RESTART:-0}}
if ((SIFKIT_RESTART < {restarts})); then
    task=$( ((LSB_JOBINDEX)) && echo "[$LSB_JOBINDEX]")  # A task of an array submits only itself.
    SIFKIT_RESTART=$((SIFKIT_RESTART + 1)) \\
        bsub ${{task:+-J "{name}$task"}} -w "exit($LSB_JOBID$task)" -ti < "$0"
fi

"""


def directives(job: Job) -> list[str]:
    request, per_node = job.request, job.per_node
    if request.nodes > 1:
        raise SifkitError("sifkit starts an LSF job on one node only", hint="use --nodes 1")
    minutes = math.ceil(job.seconds / 60)
    warning_minutes = min(math.ceil(job.warning_seconds / 60), minutes - 1)
    mode = f":mode={job.batch.gpu_mode}" if job.batch.gpu_mode else ""
    after = " && ".join(
        f"{CONDITIONS[item.condition]}({number})"
        for item in request.dependencies
        for number in item.jobs
    )
    if array := request.array and _counted_from_one(request.array):
        check_highest_index(job, array)
    options = [
        ("-J", f'"{job.label}[{array}]{array.limit}"' if array else job.label),
        ("-P", job.account),
        ("-q", job.queue.name),
        ("-n", per_node.cores),
        ("-R", '"span[hosts=1]"'),
        (
            "-R",
            per_node.memory_gb and f'"rusage[mem={_per_core(per_node.memory_gb, per_node.cores)}]"',
        ),
        ("-gpu", request.gpus_per_node and f'"num={request.gpus_per_node}{mode}"'),
        ("-W", f"{minutes // 60}:{minutes % 60:02}"),
        ("-wa", warning_minutes and HARMLESS_SIGNAL),
        ("-wt", warning_minutes),
        ("-o", f"{job.label}-{'%J_%I' if array else '%J'}.out"),
        ("-w", after and f'"{after}"'),
    ]
    lines = [f"{option} {value}" for option, value in options if value]
    return [*lines, "-ti"] if after else lines  # -ti ends a job whose dependency has failed.


def body(job: Job) -> str:
    request, memory_gb = job.request, job.per_node.memory_gb
    is_modest_default = memory_gb and not request.memory_gb and not request.gpus_per_node
    memory = MEMORY_NOTE.format(gb=memory_gb) if is_modest_default else ""
    restarts = (
        RESTARTS.format(restarts=request.restarts, name=job.label) if request.restarts else ""
    )
    return memory + restarts + tasks.run(job)


def array_index(array: Array) -> str:
    return "$LSB_JOBINDEX" if array.indexes[0] else "$((LSB_JOBINDEX - 1))"


def first_log(job: Job, job_id: str) -> str:
    task = f"_{_counted_from_one(job.request.array).indexes[0]}" if job.request.array else ""
    return f"{job.label}-{job_id}{task}.out"


def _counted_from_one(array: Array) -> Array:
    """LSF has no index 0."""
    return array if array.indexes[0] else array.shifted(1)


def _per_core(memory_gb: int, cores: int) -> str:
    megabytes = memory_gb * 1024 // cores
    return f"{megabytes}MB" if megabytes % 1024 else f"{megabytes // 1024}GB"
