"""One segment for each layer, named by the layer's digest so that all bases share it."""

import shutil
from collections.abc import Callable
from functools import partial

from sifkit.context import BuildContext
from sifkit.core.errors import SifkitError
from sifkit.core.progress import human_size
from sifkit.lockfile.base import BasePin, Layer
from sifkit.segments import Segment
from sifkit.segments.writer import SegmentWriter

Fill = Callable[[str, Layer, SegmentWriter], None]  # The string names the layer to a user.


class _NotCached(Exception):
    pass


def pack(pinned: BasePin, context: BuildContext, fill: Fill) -> list[Segment]:
    """Call `fill`, side by side, for the layers that the cache lacks."""
    jobs = _jobs(pinned, context, fill)
    segments = dict(zip(jobs, context.gather(jobs.values()), strict=True))
    return [segments[layer] for layer in pinned.layers]


def cached(pinned: BasePin, context: BuildContext) -> list[Segment] | None:
    """The segments, if the cache has every one."""

    def refuse(*_: object) -> None:
        raise _NotCached

    try:
        segments = {layer: job() for layer, job in _jobs(pinned, context, refuse).items()}
    except _NotCached:
        return None
    return [segments[layer] for layer in pinned.layers]


def require_space(pinned: BasePin, context: BuildContext) -> None:
    """Fail early, for layers that are compressed already: their segments will be no smaller."""
    missing = {
        layer for layer in pinned.layers if not context.segments.path_for(_inputs(layer)).exists()
    }
    needed, free = (
        sum(layer.size for layer in missing),
        shutil.disk_usage(context.segments.folder).free,
    )
    if free < needed:
        raise SifkitError(
            f"{pinned.source} needs at least {human_size(needed)} in {context.segments.folder}, "
            f"which has {human_size(free)} free",
            hint="run `sifkit cache prune`, or set SIFKIT_CACHE_DIR to a larger disk",
        )


def directory_mode(mode: int) -> int:
    """Open to everyone, since whoever runs an image owns nothing in it."""
    return 0o1777 if mode & 0o1002 == 0o1002 else 0o755


def _jobs(pinned: BasePin, context: BuildContext, fill: Fill) -> dict[Layer, Callable[[], Segment]]:
    """One for each distinct layer: images often repeat an empty one."""
    jobs: dict[Layer, Callable[[], Segment]] = {}
    for number, layer in enumerate(pinned.layers, start=1):
        name = f"layer {number} of {pinned.source}" if pinned.layers[1:] else pinned.source
        jobs[layer] = partial(
            context.segments.get, name, _inputs(layer), partial(fill, name, layer)
        )
    return jobs


def _inputs(layer: Layer) -> object:
    return ["base layer", layer.digest]
