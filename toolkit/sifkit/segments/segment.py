"""A segment's file in the cache.

    data, padded to 4096 | summary | entries ... | size of the data | CRC-32
    what images receive    lines of JSON           8 bytes            4 bytes

The CRC covers the file's name and all that precedes it. It is there to notice damage, at a tenth
of the cost of SHA-256, since every build reads every segment.
"""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import deflate

from sifkit.core.files import read_range, sha256_range
from sifkit.formats.squashfs import Fragment, Inode, InodeKind
from sifkit.segments.writer import Action, SegmentEntry, SegmentWriter

ALIGNMENT = 4096  # Lets file systems that can share blocks link without copying.
TRAILER = struct.Struct("<QI")
ENTRIES_PER_LINE = 4096


@dataclass(frozen=True)
class Segment:
    name: str
    path: Path
    size: int  # Of the data, as is the hash.
    sha256: str
    fragments: list[Fragment]
    binaries: dict[str, dict[str, Any]]  # Each path's `Binary`, as plain data.

    @classmethod
    def load(cls, name: str, path: Path) -> Self | None:
        """The segment in `path`, or None if it is missing or damaged."""
        try:
            with path.open("rb") as file:
                end = file.seek(-TRAILER.size, 2)
                size, checksum = TRAILER.unpack(file.read())
                if checksum != _checksum(path.name, file.fileno(), end + 8):
                    return None
                file.seek(size)
                sha256, fragments, binaries = json.loads(file.readline())
        except OSError:
            return None
        return cls(name, path, size, sha256, [Fragment(*f) for f in fragments], binaries)

    def entries(self) -> Iterator[SegmentEntry]:
        """Fresh entries, whose addresses count from the start of this segment."""
        actions, kinds = list(Action), {int(kind): kind for kind in InodeKind}
        with self.path.open("rb") as file:
            file.seek(self.size)
            file.readline()
            while rows := json.loads(file.readline()):
                for action, path, kind, *fields in rows:
                    yield SegmentEntry(actions[action], path, Inode(kinds[kind], *fields))


def seal(writer: SegmentWriter, file: IO[bytes], file_name: str) -> None:
    """Follow the data that `writer` put in `file` with all that describes it."""
    entries = writer.finish()
    file.write(bytes(-file.tell() % ALIGNMENT))
    file.flush()
    size = file.tell()
    binaries = {path: binary.dump() for path, binary in writer.binaries()}
    _write_line(file, [sha256_range(file.fileno(), 0, size), writer.fragments, binaries])
    for first in range(0, len(entries), ENTRIES_PER_LINE):
        _write_line(file, [_row(*entry) for entry in entries[first : first + ENTRIES_PER_LINE]])
    _write_line(file, [])
    file.write(size.to_bytes(8, "little"))
    file.flush()
    file.write(_checksum(file_name, file.fileno(), file.tell()).to_bytes(4, "little"))


def _row(action: Action, path: str, node: Inode) -> tuple[object, ...]:
    return (
        action, path, node.kind, node.mode, node.mtime, node.size,
        node.start, node.blocks, node.fragment, node.offset, node.target,
    )  # fmt: skip


def _write_line(file: IO[bytes], value: object) -> None:
    file.write(json.dumps(value, separators=(",", ":")).encode() + b"\n")


def _checksum(file_name: str, descriptor: int, size: int) -> int:
    checksum: int = deflate.crc32(file_name.encode())
    for data in read_range(descriptor, 0, size):
        checksum = deflate.crc32(data, checksum)
    return checksum
