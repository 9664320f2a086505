"""LSF's dialect."""

import math

from sifkit.core.errors import SifkitError
from sifkit.jobs import tasks
from sifkit.jobs.plan import Job

PREFIX = "#BSUB"
SUBMIT = ("bsub",)
REPLY = r"^Job <(\d+)> is submitted"
CONDITIONS = {"afterok": "done", "afternotok": "exit", "afterany": "ended", "after": "started"}

CHAIN = """\
# Each run queues the next, which starts only if this one fails or runs out of time.
export SIFKIT_RESTART=${{SIFKIT_RESTART:-0}}
if ((SIFKIT_RESTART < {restarts})); then
    SIFKIT_RESTART=$((SIFKIT_RESTART + 1)) bsub -w "exit($LSB_JOBID)" -ti < "$0"
fi

"""


def directives(job: Job) -> list[str]:
    request, shape = job.request, job.shape
    if request.nodes > 1:
        raise SifkitError("sifkit starts an LSF job on one node only", hint="use --nodes 1")
    minutes = math.ceil(job.seconds / 60)
    warning = min(math.ceil(job.warning_seconds / 60), minutes - 1)
    mode = f":mode={job.batch.gpu_mode}" if job.batch.gpu_mode else ""
    after = " && ".join(
        f"{CONDITIONS[item.condition]}({number})"
        for item in request.dependencies
        for number in item.jobs
    )
    options = [
        ("-J", job.label),
        ("-P", job.account),
        ("-q", job.queue.name),
        ("-n", shape.cores),
        ("-R", '"span[hosts=1]"'),
        ("-R", shape.memory_gb and f'"rusage[mem={_per_core(shape.memory_gb, shape.cores)}]"'),
        ("-gpu", request.gpus_per_node and f'"num={request.gpus_per_node}{mode}"'),
        ("-W", f"{minutes // 60}:{minutes % 60:02}"),
        ("-wa", warning and job.signal),
        ("-wt", warning),
        ("-o", f"{job.label}-%J.out"),
        ("-w", after and f'"{after}"'),
    ]
    lines = [f"{option} {value}" for option, value in options if value]
    return [*lines, "-ti"] if after else lines  # -ti: end the job once it can never start.


def body(job: Job) -> str:
    chain = CHAIN.format(restarts=job.request.restarts) if job.request.restarts else ""
    return chain + tasks.run(job)


def _per_core(memory_gb: int, cores: int) -> str:
    megabytes = memory_gb * 1024 // cores
    return f"{megabytes}MB" if megabytes % 1024 else f"{megabytes // 1024}GB"
