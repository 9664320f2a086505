"""One segment for each layer, named by the layer's digest so that all bases share it."""

from collections.abc import Callable
from functools import partial

from sifkit.bases.pinned import Layer, Pinned
from sifkit.segments import Segment, Workshop
from sifkit.segments.writer import SegmentWriter

Fill = Callable[[str, Layer, SegmentWriter], None]  # The string names the layer to a user.


class _NotCached(Exception):
    pass


def pack(pinned: Pinned, workshop: Workshop, fill: Fill) -> list[Segment]:
    """Call `fill`, side by side, for the layers that the cache lacks."""
    return workshop.gather(_jobs(pinned, workshop, fill))


def cached(pinned: Pinned, workshop: Workshop) -> list[Segment] | None:
    """The segments, if the cache has every one."""

    def refuse(*_: object) -> None:
        raise _NotCached

    try:
        return [job() for job in _jobs(pinned, workshop, refuse)]
    except _NotCached:
        return None


def directory_mode(mode: int) -> int:
    """Open to everyone, since whoever runs an image owns nothing in it."""
    return 0o1777 if mode & 0o1002 == 0o1002 else 0o755


def _jobs(pinned: Pinned, workshop: Workshop, fill: Fill) -> list[Callable[[], Segment]]:
    jobs: list[Callable[[], Segment]] = []
    for number, layer in enumerate(pinned.layers, start=1):
        name = f"layer {number} of {pinned.source}" if pinned.layers[1:] else pinned.source
        inputs = ["base layer", layer.digest]
        jobs.append(partial(workshop.segment, name, inputs, partial(fill, name, layer)))
    return jobs
