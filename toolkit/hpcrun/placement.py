"""A task's GPUs, and the network adapters and cores that lie nearest to them."""

import os

from hpcrun import gpus
from hpcrun.ranks import Task, number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    Slot = dict[str, Any]


class Placement:
    """A task sees `count` GPUs. It has `own` of them to itself, and should use index `device`."""

    def __init__(self, task: Task, slots: "list[Slot]", environ: "Mapping[str, str]") -> None:
        found, shown = gpus.present(), gpus.visible(environ)
        on_node = len(found) or number(environ.get("SLURM_GPUS_ON_NODE"))
        self.count = on_node if shown is None else len(shown)
        if not self.count:
            self.own, self.device = 0, task.local_rank
        elif self.count == number(environ.get("SLURM_GPUS_PER_TASK")):
            self.own, self.device = self.count, 0
        else:
            self.own = max(self.count // task.local_size, 1)
            self.device = task.local_rank % self.count

        seen = _slots(slots, found, shown, environ)
        nearest = [seen[self.device]] if self.own == 1 and len(seen) == self.count else []
        # Given several adapters, NCCL itself takes the nearest.
        adapters = [slot["adapter"] for slot in nearest or seen or slots if slot["adapter"]]
        self.adapters = ",".join(dict.fromkeys(adapters))
        self.cores = nearest[0]["cores"] if nearest and _may_pin(task, slots, environ) else ""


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


def pin(cores: str) -> None:
    """Move to `cores`, unless the job may not use them all."""
    before, wanted = os.sched_getaffinity(0), set(_span(cores))
    try:
        os.sched_setaffinity(0, wanted)
    except OSError:
        return
    if os.sched_getaffinity(0) != wanted:
        os.sched_setaffinity(0, before)
