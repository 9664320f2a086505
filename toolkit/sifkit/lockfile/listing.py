"""What an entry of `files` copies. Locking, the search for secrets and packing share it."""

import hashlib
import io
import json
import os
import stat
import time
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from sifkit.core import cache
from sifkit.core.files import plain_mode
from sifkit.formats.squashfs import layout
from sifkit.lockfile.hashes import WORTH_REMEMBERING, file_hash, is_settled, stamp

# A path relative to the top of a walk ("" or "/a/b"), the full path, and its status.
WalkEntry = tuple[str, Path, os.stat_result]

MAX_KEPT = 1 << 25  # In bytes.
MAX_HASHES = 5000
FILE_COST = 4096  # Opening a file takes at least as long as reading this many bytes.


class Entry(NamedTuple):
    name: str  # Relative to the top: "" or "/a/b".
    mode: int
    size: int


class Memory:
    """The room that listings have for the contents that they read, and that packing will need."""

    def __init__(self) -> None:
        self._free = MAX_KEPT

    def reserve(self, content: bytes) -> bool:
        size = len(content) + 80  # Python needs this much to keep it.
        if fits := size <= self._free:
            self._free -= size
        return fits


class Listing:
    """The files, folders and symlinks of one copy, as they were when it was listed."""

    def __init__(self, source: Path, entries: Iterable[WalkEntry], memory: Memory) -> None:
        self.source, self.links = source, dict[str, str]()
        self._top, self._memory, self._kept = os.fsencode(source), memory, dict[str, bytes]()
        # Three columns take less than half the memory of a tuple for each entry.
        self._names, self._modes, self._sizes = list[str](), array("I"), array("Q")
        stamps, changed, started = hashlib.sha256(), 0.0, time.time()
        for name, path, status in entries:
            self._names.append(name)
            self._modes.append(status.st_mode)
            self._sizes.append(status.st_size)
            if stat.S_ISLNK(status.st_mode):
                self.links[name] = link_target(path)
            if not stat.S_ISDIR(status.st_mode):  # Skipped files change the times of a folder.
                changed = max(changed, status.st_ctime)
                stamps.update(b"%d %d %d %d %d" % (status.st_mode, *stamp(status)))
            stamps.update(b"\0%b\0" % layout.encode(name))
        self._stamp = stamps.hexdigest() if is_settled(changed, started) else None

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, self._names, self._modes, self._sizes)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def digest(self) -> str:
        """The hash that a lock holds."""
        return self._hashes[0]

    @property
    def file_hashes(self) -> dict[str, str]:
        """The SHA-256 of each file. It is empty if there are too many."""
        return self._hashes[1]

    def path(self, name: str) -> Path:
        return Path(os.fsdecode(self._top + layout.encode(name)))

    def open(self, name: str) -> IO[bytes]:
        data = self._kept.get(name)
        return self.path(name).open("rb") if data is None else io.BytesIO(data)

    def read_small(self, name: str) -> bytes:
        if (data := self._kept.get(name)) is None:
            with open(self._top + layout.encode(name), "rb", buffering=0) as file:
                data = file.readall()
            if self._memory.reserve(data):
                self._kept[name] = data
        return data

    def digest_input(self, entry: Entry, sha256: str) -> bytes:
        """What one entry adds to `digest`. Only a file needs `sha256`."""
        facts: list[object] = [entry.name]
        if stat.S_ISREG(entry.mode):
            facts += [plain_mode(entry.mode), sha256]
        elif stat.S_ISLNK(entry.mode):
            facts.append(self.links[entry.name])
        return json.dumps(facts).encode()

    @cached_property
    def _hashes(self) -> tuple[str, dict[str, str]]:
        """Many files are read again only if a name, size, time or inode has changed."""
        if self._stamp and sum(self._sizes) + FILE_COST * len(self) >= WORTH_REMEMBERING:
            key = cache.key("copy", os.path.abspath(self.source), self._stamp)
            return cache.memo(key, self._read_hashes)
        return self._read_hashes()

    def _read_hashes(self) -> tuple[str, dict[str, str]]:
        total, hashes = hashlib.sha256(), {}
        are_few = sum(map(stat.S_ISREG, self._modes)) <= MAX_HASHES
        for entry in self:
            sha256 = self._hash(entry) if stat.S_ISREG(entry.mode) else ""
            if sha256 and are_few:
                hashes[entry.name] = sha256
            total.update(self.digest_input(entry, sha256))
        return total.hexdigest(), hashes

    def _hash(self, file: Entry) -> str:
        if file.size >= WORTH_REMEMBERING:
            return file_hash(self.path(file.name))
        return hashlib.sha256(self.read_small(file.name)).hexdigest()


def link_target(path: Path) -> str:
    return layout.decode(os.readlink(os.fsencode(path)))
