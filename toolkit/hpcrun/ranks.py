"""What the scheduler's variables say about this task. The scheduler itself is never called."""

import os

from hpcrun import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# A task's rank, the number of tasks, and both again for its node. The innermost starter is first:
# mpirun's daemons are themselves a Slurm step.
STARTERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)  # fmt: skip


def number(text: "str | None", otherwise: int = 0) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 19 else otherwise


def first_host(nodelist: str) -> str:
    """The first name in one of Slurm's lists: `nid005001` in `nid[005001-005004,005010],login1`."""
    name, rest = "", nodelist
    while "[" in rest.partition(",")[0]:
        text, _, rest = rest.partition("[")
        ranges, _, rest = rest.partition("]")
        name += text + ranges.partition(",")[0].partition("-")[0]
    return name + rest.partition(",")[0]


def count_at(counts: str, index: int) -> int:
    """One node's entry in a list such as `8(x3),4`; 0 if there is none."""
    for item in counts.split(","):
        count, _, repeats = item.partition("(x")
        index -= number(repeats.rstrip(")"), 1)
        if index < 0:
            return number(count)
    return 0


class Task:
    """One process of a job. A process that no starter started is alone, whatever the job's size."""

    def __init__(self, scheduler: str, environ: "Mapping[str, str]") -> None:
        self.rank, self.size, self.local_rank, self.local_size = 0, 1, 0, 1
        self.nodes = ""  # The job's, as the scheduler writes them.
        self.master = ""
        self.step = 0
        self.own_cores = self.node_cores = 0  # Unknown.
        {"slurm": self._slurm, "lsf": self._lsf, "oar": self._oar}[scheduler](environ)
        for names in STARTERS:
            if all(environ.get(name, "").isdecimal() for name in names):
                numbers = [number(environ[name]) for name in names]
                if numbers[1] != self.size:  # The scheduler's share was for another kind of task.
                    self.own_cores = 0
                self.rank, self.size, self.local_rank, self.local_size = numbers
                break
        self.local_size = max(self.local_size, 1)

    def cores(self) -> int:
        return self.own_cores or self.node_cores // self.local_size

    def _slurm(self, environ: "Mapping[str, str]") -> None:
        self.nodes = environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST", "")
        self.master = first_host(environ.get("SLURM_STEP_NODELIST") or self.nodes)
        self.node_cores = number(environ.get("SLURM_CPUS_ON_NODE"))
        self.own_cores = number(environ.get("SLURM_CPUS_PER_TASK"))
        # The batch script has SLURM_NTASKS and SLURM_PROCID too, but only srun makes a step.
        self.step = number(environ.get("SLURM_STEP_ID"))
        in_step = "SLURM_STEP_ID" in environ and self.step < 0xFFFFFFF0  # Above: not a real step.
        size = environ.get("SLURM_STEP_NUM_TASKS") or (
            environ.get("SLURM_NTASKS") if in_step else ""
        )
        if number(size) < 2 or _is_typed_into_a_step(environ):
            return
        self.rank, self.size = number(environ.get("SLURM_PROCID")), number(size)
        self.local_rank = number(environ.get("SLURM_LOCALID"))
        counts = environ.get("SLURM_STEP_TASKS_PER_NODE") or environ.get("SLURM_TASKS_PER_NODE", "")
        nodes = number(environ.get("SLURM_STEP_NUM_NODES") or environ.get("SLURM_NNODES")) or 1
        self.local_size = (
            count_at(counts, number(environ.get("SLURM_NODEID"))) or self.size // nodes
        )
        # Nodes that share one machine have names that only Slurm can resolve.
        origin = environ.get("SLURM_LAUNCH_NODE_IPADDR", "")
        if origin.startswith("127.") and environ.get("SLURMD_NODENAME") != host.short_name():
            self.master = origin

    def _lsf(self, environ: "Mapping[str, str]") -> None:
        words = environ.get("LSB_MCPU_HOSTS", "").split()
        slots = {words[at - 1]: number(words[at]) for at in range(1, len(words), 2)}
        self._take_hosts(slots or _tally(environ.get("LSB_HOSTS", "")))
        self.node_cores = self.node_cores or number(environ.get("LSB_DJOB_NUMPROC"))
        self.step = number(environ.get("LSB_JOBINDEX"))  # An array's elements share the job's id.
        # blaunch numbers its tasks from 1 but does not say how many there are: take one a host.
        task, hosts = number(environ.get("LSF_PM_TASKID")), self.nodes.count(",") + 1
        if 1 <= task <= hosts:
            self.rank, self.size = task - 1, hosts

    def _oar(self, environ: "Mapping[str, str]") -> None:
        self._take_hosts(_tally(host.read(environ.get("OAR_NODEFILE", ""))))

    def _take_hosts(self, cores: "dict[str, int]") -> None:
        if cores:
            self.nodes, self.master = ",".join(cores), next(iter(cores))
            here = [name for name in cores if name.partition(".")[0] == host.short_name()]
            self.node_cores = cores[here[0] if here else self.master]


def _is_typed_into_a_step(environ: "Mapping[str, str]") -> bool:
    """After `srun -n 4 --pty bash` there are four shells, but only one is given commands."""
    is_the_task = number(environ.get("SLURM_TASK_PID")) == os.getpid()
    return "SLURM_PTY_PORT" in environ and os.isatty(0) and not is_the_task


def _tally(hosts: str) -> "dict[str, int]":
    """Count a list that names a host once for each core."""
    cores: "dict[str, int]" = {}
    for name in hosts.split():
        cores[name] = cores.get(name, 0) + 1
    return cores
