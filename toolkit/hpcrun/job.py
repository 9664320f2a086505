"""What a task in a batch job gets on top: ranks, threads, and the site's network and cores.

All are defaults, so whatever the user or the image has set stays.
"""

import os

from hpcrun import gpus
from hpcrun.ranks import Task, number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from hpcrun.launch import Launch

    Slot = dict[str, Any]

FIRST_PORT, PORTS = 20000, 12000  # Below those that the kernel hands out.
OFFLINE = (
    {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"},
    {"WANDB_MODE": "offline"},
)
# Files and sockets of the scheduler that programs inside look for.
SCHEDULER_PATHS = ("OAR_NODEFILE", "LSB_DJOB_HOSTFILE", "PMIX_SERVER_TMPDIR")


def prepare(launch: "Launch", command: "list[str]", pin: bool) -> None:
    environ, settings = {**launch.environ, **launch.forced}, launch.place.recipe["job"]
    task, found, shown = (
        Task(launch.place.scheduler, environ),
        gpus.present(),
        gpus.visible(environ),
    )
    count = len(found) or number(environ.get("SLURM_GPUS_ON_NODE")) if shown is None else len(shown)
    # Tasks either have GPUs of their own, or all see the node's and share them out.
    if count and count == number(environ.get("SLURM_GPUS_PER_TASK")):
        own, device = count, 0
    elif count:
        own, device = max(count // task.local_size, 1), task.local_rank % count
    else:
        own, device = 0, task.local_rank

    _introduce(launch, task, device)
    workers = _prepare_torchrun(launch, task, command, own)
    if task.cores():
        launch.default("OMP_NUM_THREADS", max(task.cores() // workers, 1))

    across_nodes = task.size > task.local_size or number(environ.get("PET_NNODES")) > 1
    launch.defaults(settings["variables"])
    if not count and not across_nodes:
        launch.defaults(settings["cpu_variables"])
    if across_nodes and settings["fabric_variables"] and _is_built_for_here(launch):
        launch.defaults(settings["fabric_variables"])
    for switches in () if settings["internet"] else OFFLINE:
        if not any(name in environ for name in switches):
            launch.defaults(switches)
    for name in SCHEDULER_PATHS:
        if environ.get(name, "").startswith("/") and os.path.exists(environ[name]):
            launch.mounts.expose(environ[name])

    slots = _slots(settings["slots"], found, shown, environ)
    nearest = [slots[device]] if own == 1 and len(slots) == count else []
    adapters = [slot["adapter"] for slot in nearest or slots or settings["slots"]]
    if any(adapters):
        launch.default("NCCL_IB_HCA", ",".join(dict.fromkeys(filter(None, adapters))))
    if nearest and _may_pin(task, settings["slots"], environ):
        launch.cores = nearest[0]["cores"]
        if pin:
            _pin(launch.cores)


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
    if task.size > 1 and "--standalone" not in command:
        launch.defaults({
            "PET_NNODES": task.size,
            "PET_NODE_RANK": task.rank,
            "PET_MASTER_ADDR": launch.get("MASTER_ADDR"),
        })  # fmt: skip
    launch.default("PET_MASTER_PORT", launch.get("MASTER_PORT") or _port(launch, task))
    if own_gpus:
        launch.default("PET_NPROC_PER_NODE", own_gpus)
    line = " ".join(command).replace("=", " ").replace("_", "-")
    asked = [*line.partition("--nproc-per-node ")[2].split(), launch.get("PET_NPROC_PER_NODE")]
    return number(asked[0], own_gpus) or 1


def _is_built_for_here(launch: "Launch") -> bool:
    """Only then is the image sure to hold the libraries of the site's network."""
    return launch.image.facts().get("site") in launch.place.recipe["lineage"]


def _slots(
    slots: "list[Slot]",
    found: "list[gpus.Gpu]",
    shown: "list[str] | None",
    environ: "Mapping[str, str]",
) -> "list[Slot]":
    """The slot of each GPU that the task sees, in its order; none where that is uncertain."""
    by_bus = {slot["bus"]: slot for slot in slots}
    indexes = [number(name, len(slots)) for name in shown or ()]
    if found:  # A cgroup numbers what it allows from 0, so only the bus tells which GPU this is.
        slots = [by_bus[gpu.bus] for gpu in found] if all(g.bus in by_bus for g in found) else []
    elif shown is not None and indexes == list(range(len(indexes))) and len(indexes) < len(slots):
        granted = environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS", "")
        indexes = [number(name, len(slots)) for name in granted.split(",")]
        if len(indexes) != len(shown):
            return []
    if shown is None:
        return slots
    return [slots[at] for at in indexes] if all(at < len(slots) for at in indexes) else []


def _may_pin(task: Task, slots: "list[Slot]", environ: "Mapping[str, str]") -> bool:
    """Whether the tasks have a whole node, one GPU each, and no binding of the user's."""
    if task.local_size != len(slots) or not all(slot["cores"] for slot in slots):
        return False
    if task.node_cores < sum(len(_span(slot["cores"])) for slot in slots):
        return False
    # Slurm reports its automatic binding as masks too, but those come in rising order.
    kind, _, masks = environ.get("SLURM_CPU_BIND", "").partition(":")
    order = [mask.lower().replace("0x", "").zfill(128) for mask in masks.split(",")]
    automatic = ("", "quiet", "verbose", "mask_cpu", "cores", "threads")
    return all(word in automatic for word in kind.split(",")) and order == sorted(order)


def _span(cores: str) -> range:
    first, last = cores.split("-")
    return range(int(first), int(last) + 1)


def _pin(cores: str) -> None:
    """Move to `cores`, unless the job may not use them all."""
    before, wanted = os.sched_getaffinity(0), set(_span(cores))
    try:
        os.sched_setaffinity(0, wanted)
    except OSError:
        return
    if os.sched_getaffinity(0) != wanted:
        os.sched_setaffinity(0, before)
