"""Start a job's tasks where there is no srun. hpcrun derives the rest from their ranks."""

from sifkit.jobs import shell
from sifkit.jobs.plan import Job

ALONE = """\
{command} &
tasks=($!)
trap 'kill -{signal} $!' {signal}
"""

ONE_NODE = """\
export WORLD_SIZE={size} LOCAL_WORLD_SIZE={size} MASTER_ADDR=127.0.0.1
for rank in {{0..{last}}}; do
    RANK=$rank LOCAL_RANK=$rank {command} &
    tasks+=($!)
done
trap 'kill -{signal} "${{tasks[@]}}"' {signal}
"""

OAR_NODES = """\
nodes=($(uniq "$OAR_NODEFILE"))
export WORLD_SIZE={size} LOCAL_WORLD_SIZE={per_node} MASTER_ADDR=${{nodes[0]}}
task() {{
    RANK=$1 LOCAL_RANK=$(($1 % {per_node})) {command} < /dev/null
}}

# oarsh passes on neither the environment nor signals, so both are carried across by hand.
setup=$(unset CUDA_VISIBLE_DEVICES HOSTNAME; export -p; declare -f task; printf 'cd %q' "$PWD")
for rank in {{0..{last}}}; do
    oarsh "${{nodes[rank / {per_node}]}}" bash -s "job-$OAR_JOB_ID" <<< "$setup && task $rank" &
    tasks+=($!)
done
warn="pkill -{signal} -P \\$(pgrep -d, -fx 'bash -s job-$OAR_JOB_ID')"
trap 'for node in "${{nodes[@]}}"; do oarsh "$node" bash <<< "$warn"; done' {signal}
"""

WAIT = """\
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # Each warning interrupts `wait`.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done"""


def run(job: Job) -> str:
    """Lines that run the tasks, let the warning reach them, and end the script as they ended."""
    return f"exec {shell.join(job.argv)}" if job.tasks == 1 else f"{supervise(job)}\nexit $status"


def supervise(job: Job) -> str:
    """Lines that run the tasks, pass the warning on to them, and leave their result in `status`."""
    template = ALONE if job.tasks == 1 else ONE_NODE if job.request.nodes == 1 else OAR_NODES
    start = template.format(
        command=shell.join(job.argv),
        signal=job.signal,
        size=job.tasks,
        last=job.tasks - 1,
        per_node=job.shape.tasks,
    )
    return start + WAIT
