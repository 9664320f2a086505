"""Start the tasks of a job under a scheduler that has nothing like Slurm's srun.

The script gives each task its rank. hpcrun works out the other variables from that.
"""

from sifkit.jobs.plan import HARMLESS_SIGNAL, Job

ONE_TASK = """\
{command} &
tasks=($!)
trap 'kill -{signal} $!' {trapped}
"""

ONE_NODE = """\
export WORLD_SIZE={size} LOCAL_WORLD_SIZE={size} MASTER_ADDR=127.0.0.1
for rank in {{0..{last}}}; do
    RANK=$rank LOCAL_RANK=$rank {command} &
    tasks+=($!)
done
trap 'kill -{signal} "${{tasks[@]}}"' {trapped}
"""

WAIT = """\
while [[ $(jobs -rp) ]]; do wait "${tasks[@]}"; done  # A signal ends `wait` early, so wait again.
status=0
for task in "${tasks[@]}"; do wait "$task" || status=$?; done"""


def run(job: Job, template: str = ONE_NODE) -> str:
    """Script lines that run the tasks, pass the warning signal on, and exit with their status."""
    if job.tasks == 1:
        return f"exec {job.command}"
    return f"{supervise(job, template)}\nexit $status"


def supervise(job: Job, template: str) -> str:
    """Like `run`, but the lines set `status` and do not exit. `template` starts several tasks."""
    signal = HARMLESS_SIGNAL if job.warning_seconds else job.signal
    # A user may also send the warning by hand. SIGTERM must still end the job.
    trapped = signal if job.signal in (signal, "TERM") else f"{signal} {job.signal}"
    start = (ONE_TASK if job.tasks == 1 else template).format(
        command=job.command,
        signal=signal,
        trapped=trapped,
        size=job.tasks,
        last=job.tasks - 1,
        per_node=job.per_node.tasks,
    )
    return start + WAIT
