"""What a task in a batch job gets on top: ranks, threads, and the site's network and cores.

All are defaults, so whatever the user or the image has set stays.
"""

import os

from hpcrun.placement import Placement
from hpcrun.ranks import Task, number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.launch import Launch

FIRST_PORT, PORTS = 20000, 12000  # Below those that the kernel hands out.
OFFLINE = (
    {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"},
    {"WANDB_MODE": "offline"},
)
# Files and sockets of the scheduler that programs inside look for.
SCHEDULER_PATHS = ("OAR_NODEFILE", "LSB_DJOB_HOSTFILE", "PMIX_SERVER_TMPDIR")


def prepare(launch: "Launch", command: "list[str]") -> None:
    environ, settings = {**launch.environ, **launch.forced}, launch.place.recipe["job"]
    task = Task(launch.place.scheduler, environ)
    placement = Placement(task, settings["slots"], environ)

    _introduce(launch, task, placement.device)
    workers = _prepare_torchrun(launch, task, command, placement.own)
    if task.cores():
        launch.default("OMP_NUM_THREADS", max(task.cores() // workers, 1))
    launch.cores = placement.cores

    across_nodes = task.size > task.local_size or number(environ.get("PET_NNODES")) > 1
    launch.defaults(settings["variables"])
    if not placement.count and not across_nodes:
        launch.defaults(settings["cpu_variables"])
    if across_nodes and settings["fabric_variables"] and _is_built_for_here(launch):
        launch.defaults(settings["fabric_variables"])
    if placement.adapters:
        launch.default("NCCL_IB_HCA", placement.adapters)
    for switches in () if settings["internet"] else OFFLINE:
        if not any(name in environ for name in switches):
            launch.defaults(switches)
    for name in SCHEDULER_PATHS:
        if environ.get(name, "").startswith("/") and os.path.exists(environ[name]):
            launch.mounts.expose(environ[name])


def _introduce(launch: "Launch", task: Task, device: int) -> None:
    """Tell the task who the others are, as torch.distributed and its like expect."""
    if task.size > 1:
        launch.defaults({
            "RANK": task.rank,
            "WORLD_SIZE": task.size,
            "LOCAL_RANK": device,  # Programs take it for the index of their GPU.
            "LOCAL_WORLD_SIZE": task.local_size,
            "MASTER_ADDR": task.master or "127.0.0.1",
            "MASTER_PORT": _port(launch, task),
        })  # fmt: skip


def _port(launch: "Launch", task: Task) -> int:
    """One that neither another step nor a recent job on the same node has."""
    return FIRST_PORT + (number(launch.place.job) * 17 + task.step) % PORTS


def _prepare_torchrun(launch: "Launch", task: Task, command: "list[str]", own_gpus: int) -> int:
    """Fill in torchrun's flags, and return how many processes will share this task's cores."""
    words = " ".join(command).replace("=", " ").replace("_", "-").split()  # Also in `bash -c`.
    flags = {word: words[at + 1] for at, word in enumerate(words[:-1])}
    if task.size > 1 and "--standalone" not in words and flags.get("--nnodes") != "1":
        launch.defaults({
            "PET_NNODES": task.size,
            "PET_NODE_RANK": task.rank,
            "PET_MASTER_ADDR": launch.get("MASTER_ADDR"),
        })  # fmt: skip
    launch.default("PET_MASTER_PORT", launch.get("MASTER_PORT") or _port(launch, task))
    if own_gpus:
        launch.default("PET_NPROC_PER_NODE", own_gpus)
    return number(flags.get("--nproc-per-node", launch.get("PET_NPROC_PER_NODE")), own_gpus) or 1


def _is_built_for_here(launch: "Launch") -> bool:
    """Only then is the image sure to hold the libraries of the site's network."""
    return launch.image.facts().get("site") in launch.place.recipe["lineage"]
