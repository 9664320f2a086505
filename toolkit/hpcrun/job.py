"""Extra settings for a task in a batch job: ranks, threads, cores and the site's network.

All variables are set as defaults, so values from the user or the image are kept.
"""

import os

from hpcrun.host import parse_int
from hpcrun.launch import Launch
from hpcrun.placement import Placement
from hpcrun.ranks import Task

FIRST_PORT, PORTS = 20000, 12000  # Below the ports that the kernel assigns automatically.
# For sites without internet. A group is left out if the user has set any variable in it.
OFFLINE: "tuple[dict[str, object], ...]" = (
    {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"},
    {"WANDB_MODE": "offline"},
)
# These variables name files and sockets of the scheduler that programs in the container need.
SCHEDULER_PATHS = ("OAR_NODEFILE", "LSB_DJOB_HOSTFILE", "PMIX_SERVER_TMPDIR")


def prepare(launch: Launch) -> None:
    environ, settings = launch.variables(), launch.site.recipe["job"]
    task = Task(launch.site.scheduler, environ)
    placement = Placement(task, settings["slots"], environ)

    _set_rank_variables(launch, task, placement.device)
    workers = _prepare_torchrun(launch, task, placement.own_gpus)
    if task.cores():
        launch.set_default("OMP_NUM_THREADS", max(task.cores() // workers, 1))
    launch.cores = placement.cores

    across_nodes = task.size > task.local_size or parse_int(environ.get("PET_NNODES")) > 1
    launch.set_defaults(settings["variables"])
    if not placement.gpu_count and not across_nodes:
        launch.set_defaults(settings["cpu_variables"])
    if across_nodes and settings["fabric_variables"] and _is_built_for_site(launch):
        launch.set_defaults(settings["fabric_variables"])
    if placement.adapters:
        launch.set_default("NCCL_IB_HCA", placement.adapters)
    for switches in () if settings["internet"] else OFFLINE:
        if not any(name in environ for name in switches):
            launch.set_defaults(switches)
    for name in SCHEDULER_PATHS:
        if environ.get(name, "").startswith("/") and os.path.exists(environ[name]):
            launch.mounts.expose(environ[name])


def _set_rank_variables(launch: Launch, task: Task, device: int) -> None:
    """Set the variables from which torch.distributed and similar libraries find the other tasks."""
    if task.size > 1:
        launch.set_defaults({
            "RANK": task.rank,
            "WORLD_SIZE": task.size,
            "LOCAL_RANK": device,  # Programs use it as the index of their GPU.
            "LOCAL_WORLD_SIZE": task.local_size,
            "MASTER_ADDR": task.master or "127.0.0.1",
            "MASTER_PORT": _port(launch, task),
        })  # fmt: skip


def _port(launch: Launch, task: Task) -> int:
    """A port that differs from those of other steps, and of recent jobs on the same node."""
    return FIRST_PORT + (parse_int(launch.site.job) * 17 + task.step) % PORTS


def _prepare_torchrun(launch: Launch, task: Task, own_gpus: int) -> int:
    """Set torchrun's defaults (PET_*). Return how many processes will share this task's cores."""
    # Split the arguments again, to find torchrun's flags also inside `bash -c "..."`.
    words = " ".join(launch.command).replace("=", " ").replace("_", "-").split()
    flags = {word: words[at + 1] for at, word in enumerate(words[:-1])}
    if task.size > 1 and "--standalone" not in words and flags.get("--nnodes") != "1":
        launch.set_defaults({
            "PET_NNODES": task.size,
            "PET_NODE_RANK": task.rank,
            "PET_MASTER_ADDR": launch.get("MASTER_ADDR"),
        })  # fmt: skip
    launch.set_default("PET_MASTER_PORT", launch.get("MASTER_PORT") or _port(launch, task))
    if own_gpus:
        launch.set_default("PET_NPROC_PER_NODE", own_gpus)
    workers = flags.get("--nproc-per-node", launch.get("PET_NPROC_PER_NODE"))
    return parse_int(workers, own_gpus) or 1


def _is_built_for_site(launch: Launch) -> bool:
    """Only an image that was built for this site is sure to have the site's network libraries."""
    return launch.image.facts().get("site") in launch.site.recipe["lineage"]
