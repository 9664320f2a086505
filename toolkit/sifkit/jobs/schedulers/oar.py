"""Batch scripts for OAR."""

from sifkit.core import progress
from sifkit.core.errors import SifkitError
from sifkit.jobs import tasks
from sifkit.jobs.array import Array
from sifkit.jobs.plan import Job
from sifkit.jobs.request import Request, clock

SIGURG = 23  # OAR wants the number, which differs on macOS.

SEVERAL_NODES = """\
nodes=($(uniq "$OAR_NODEFILE"))
export WORLD_SIZE={size} LOCAL_WORLD_SIZE={per_node} MASTER_ADDR=${{nodes[0]}}
task() {{
    RANK=$1 LOCAL_RANK=$(($1 % {per_node})) {command} < /dev/null
}}

# oarsh does not pass on the environment or signals, so this script sends both to each node.
setup=$(unset CUDA_VISIBLE_DEVICES HOSTNAME; export -p; declare -f task; printf 'cd %q' "$PWD")
for rank in {{0..{last}}}; do
    oarsh "${{nodes[rank / {per_node}]}}" bash -s "job-$OAR_JOB_ID" <<< "$setup && task $rank" &
    tasks+=($!)
done
warn="pkill -{signal} -P \\$(pgrep -d, -fx 'bash -s job-$OAR_JOB_ID')"
trap 'for node in "${{nodes[@]}}"; do oarsh "$node" bash <<< "$warn"; done' {trapped}
"""

RESTARTS = """\
# OAR does not count restarts, so the count is kept in a file next to this script.
count=$0.${{OAR_ARRAY_INDEX:-1}}.restarts
export SIFKIT_RESTART=$(cat "$count" 2>/dev/null || echo 0)
export HPCRUN_GRACE={grace}  # Seconds from the warning to SIGTERM. A killed job never restarts.

{tasks}

# OAR resubmits a job that exits with 99 after more than a minute.
if ((status != 0 && SIFKIT_RESTART < {restarts})); then
    echo $((SIFKIT_RESTART + 1)) > "$count" || exit 1
    sleep $((SECONDS < 62 ? 62 - SECONDS : 0))
    exit 99
fi
rm -f "$count"
exit $((status == 99 ? 1 : status))"""


def directives(job: Job) -> list[str]:
    request, batch, gpus = job.request, job.batch, job.request.gpus_per_node
    _refuse_unsupported(request)
    if request.array and request.array.at_once:
        progress.warn(f"OAR cannot limit an array to {request.array.at_once} running tasks")
    share = f"{batch.gpu_resource}={gpus}" if gpus else f"core={job.per_node.cores}"
    log = f"{job.label}-%jobid%.out"
    options = [
        ("--name", job.label),
        ("--project", job.account),
        ("-q", job.queue.name),
        ("-l", f"/{batch.node_resource}={request.nodes}/{share},walltime={clock(job.seconds)}"),
        ("-t", request.restarts and "besteffort"),
        ("-t", request.restarts and "idempotent"),
        ("--checkpoint", job.warning_seconds),
        ("--signal", job.warning_seconds and SIGURG),
        ("--array", request.array and len(request.array.indexes)),
        ("-O", log),
        ("-E", log),
        *(("-a", number) for item in request.dependencies for number in item.jobs),
    ]
    return [f"{option} {value}" for option, value in options if value]


def body(job: Job) -> str:
    template = tasks.ONE_NODE if job.request.nodes == 1 else SEVERAL_NODES
    if restarts := job.request.restarts:
        grace = job.warning_seconds * 4 // 5
        return RESTARTS.format(tasks=tasks.supervise(job, template), restarts=restarts, grace=grace)
    return tasks.run(job, template)


def array_index(array: Array) -> str:
    """OAR numbers the tasks 1, 2, 3 and so on."""
    indexes = " ".join(
        f"{{{part[0]}..{part[-1]}{f'..{part.step}' if part.step > 1 else ''}}}"
        for part in array.ranges
    )
    return f'$(set -- {indexes}; echo "${{!OAR_ARRAY_INDEX}}")'


def first_log(job: Job, job_id: str) -> str:
    return f"{job.label}-{job_id}.out"  # Each task of an array has an id of its own.


def _refuse_unsupported(request: Request) -> None:
    for item in request.dependencies:
        if item.condition != "afterany":
            raise SifkitError(
                f"OAR has no dependency like {item.condition}: it can only wait for a job to end",
                hint="use afterany, and let your program check whether the earlier job succeeded",
            )
    if request.memory_gb or (request.cpus_per_task and request.gpus_per_node):
        raise SifkitError(
            "OAR gives a job the cores that belong to its GPUs, and the memory of those cores",
            hint=f"leave out {'--memory' if request.memory_gb else '--cpus-per-task'}",
        )
