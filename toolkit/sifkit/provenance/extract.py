"""Take over from an image the parts that cannot be fetched again.

An extent is a segment's data, byte for byte, and the image's tables say where each file lies in
it. Together they give the segment back without compressing anything.
"""

import csv
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

from sifkit.building.parts import Part
from sifkit.core.files import read_range
from sifkit.formats.squashfs import Fragment, Inode, InodeKind, layout
from sifkit.gpu.inventory import Inventory
from sifkit.imagefile import ImageFile
from sifkit.imagefile.index import BINARIES_OBJECT, Extent
from sifkit.lockfile import Lock
from sifkit.lockfile.pins import PypiPin
from sifkit.segments.writer import SegmentWriter


def why_not_rebuildable(lock: Lock) -> list[str | None]:
    """For each of the lock's parts in order, why it cannot be rebuilt; None if it can."""
    return [
        *[None] * (len(lock.system) + len(lock.conda)),
        *map(_reason, lock.pypi),
        *["local files"] * len(lock.files),
    ]


def _reason(pin: PypiPin) -> str | None:
    if not (pin.reproducible and pin.is_wheel):
        return "built from source"
    is_local = pin.path or (pin.url or pin.index or "").startswith("file:")
    return "a local wheel" if is_local else None


class SegmentExtractor:
    def __init__(self, image: ImageFile) -> None:
        self._image, self._files = image, image.files
        self._start = image.root_partition().offset

    def carry(self, part: Part, number: int) -> Part:
        """`part`, which is the lock's part of this `number`, as the image has it."""
        extent = self._image.pin_segments[number]
        begin = extent.offset - self._start
        numbers = [n for n, f in enumerate(self._fragments) if 0 <= f.start - begin < extent.size]
        fragments = [
            Fragment(self._fragments[n].start - begin, self._fragments[n].size) for n in numbers
        ]
        inodes = {
            path: _moved(inode, -begin, -numbers[0] if numbers else 0)
            for path, inode in self._members(part, extent)
        }
        fill = partial(self._fill, extent, fragments, inodes, self._programs(part))
        return replace(part, size=extent.size, inputs=["carried", number], fill=fill)

    def address(self, inode: Inode) -> int | None:
        """Where in the image a file's content starts; None if it has no content."""
        if inode.blocks:
            return self._start + inode.start
        if inode.kind == InodeKind.FILE and inode.fragment < len(self._fragments):
            return self._start + self._fragments[inode.fragment].start
        return None

    def _fill(
        self,
        extent: Extent,
        fragments: list[Fragment],
        inodes: dict[str, Inode],
        programs: list[str],
        writer: SegmentWriter,
    ) -> None:
        data = read_range(self._image.file.fileno(), extent.offset, extent.size)
        writer.adopt(data, fragments, inodes, programs)

    def _members(self, part: Part, extent: Extent) -> Iterator[tuple[str, Inode]]:
        """Files are known by their addresses. Folders, links and empty files have none."""
        inside = {
            path: inode
            for path, inode, address in self._everything
            if address is not None and 0 <= address - extent.offset < extent.size
        }
        recorded = {path for record in inside for path in self._recorded(record)}
        target = self._files.resolve(part.name) if part.kind == "files" else None
        for path, inode, address in self._everything:
            claimed = path in recorded or (target and f"{path}/".startswith(f"{target}/"))
            if path in inside or (address is None and claimed):
                yield path, inode

    def _recorded(self, record: str) -> Iterator[str]:
        """What a wheel installed, if `record` is its list."""
        if record.endswith(".dist-info/RECORD"):
            folder = posixpath.dirname(posixpath.dirname(record))
            for line in layout.decode(self._files.read_bytes(record) or b"").splitlines():
                for name in next(csv.reader([line[: csv.field_size_limit()]]), [])[:1]:
                    yield self._files.resolve(posixpath.join(folder, name)) or ""

    def _programs(self, part: Part) -> list[str]:
        """Their order, which the tables do not keep, is part of the image's bytes."""
        return [
            path
            for package in self._inventory.packages
            if (package.kind, package.name) == (part.kind, part.name)
            for path in package.binaries
        ]

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory.parse(self._image.json(BINARIES_OBJECT), self._image.name)

    @cached_property
    def _fragments(self) -> list[Fragment]:
        return self._files.fragments()

    @cached_property
    def _everything(self) -> list[tuple[str, Inode, int | None]]:
        return [(f"/{path}", inode, self.address(inode)) for path, inode in self._files.walk()]


def _moved(inode: Inode, by_bytes: int, by_fragments: int) -> Inode:
    if inode.kind != InodeKind.FILE:
        return Inode(inode.kind, inode.mode, inode.mtime, target=inode.target)
    return replace(
        inode,
        start=inode.start + by_bytes * bool(inode.blocks),
        fragment=inode.fragment + by_fragments * (inode.fragment != layout.ABSENT),
    )
