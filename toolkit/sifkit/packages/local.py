"""The user's own files and folders."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from sifkit.core import cache
from sifkit.core.errors import SifkitError
from sifkit.core.files import sha256_file
from sifkit.formats.squashfs import EPOCH, layout
from sifkit.lockfile.file import LOCK_MARK
from sifkit.segments.sink import Sink, plain_mode

# History, caches and sifkit's own results: with these, no copy of "." would ever be current.
LEFT_OUT = re.compile(r"\.git|__pycache__|.*\.sif|\..*\.partial|[^.]+(\.[^.]+)+\.lock")
COPY_DATE = EPOCH + 2  # Not the packages' date, so that a copy over a module outdates its bytecode.


def walk(
    source: Path, left_out: re.Pattern[str] | None = LEFT_OUT
) -> Iterator[tuple[str, Path, os.stat_result]]:
    """`source` and all below it, in a fixed order, each with the suffix that extends its path."""
    pending, own_cache = [("", source, source.stat())], cache.root().resolve()
    while pending:
        yield (item := pending.pop())
        suffix, path, status = item
        if stat.S_ISDIR(status.st_mode):
            for raw in sorted(os.listdir(os.fsencode(path)), reverse=True):
                name, child = layout.decode(raw), path / os.fsdecode(raw)
                if not (left_out and (left_out.fullmatch(name) or _is_ours(child, own_cache))):
                    pending.append((f"{suffix}/{name}", child, child.lstat()))
        elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise SifkitError(
                f"cannot copy {path}: it is a device, pipe or socket", hint="move it elsewhere"
            )


def digest(source: Path, left_out: re.Pattern[str] = LEFT_OUT) -> str:
    """A hash of all that `copy` would store."""
    total = hashlib.sha256()
    for suffix, path, status in walk(source, left_out):
        if stat.S_ISREG(status.st_mode):
            facts: list[object] = [plain_mode(status.st_mode), sha256_file(path)]
        else:
            facts = [_link_target(path)] if stat.S_ISLNK(status.st_mode) else []
        total.update(json.dumps([suffix, *facts]).encode())
    return total.hexdigest()


def copy(source: Path, target: str, sink: Sink, left_out: re.Pattern[str] = LEFT_OUT) -> None:
    """Symlinks below `source` stay symlinks. Hard links become copies, which are stored once."""
    for suffix, path, status in walk(source, left_out):
        # The target of a folder may be a symlink of the base's, such as /bin, that has to stay.
        if suffix or not stat.S_ISDIR(status.st_mode) or not any(path.iterdir()):
            store(path, status, target + suffix, sink)


def store(path: Path, status: os.stat_result, target: str, sink: Sink) -> None:
    """Add one thing that `walk` found."""
    if stat.S_ISLNK(status.st_mode):
        sink.add_symlink(target, _link_target(path))
    elif stat.S_ISDIR(status.st_mode):
        sink.add_directory(target)
    else:
        with path.open("rb") as content:
            sink.add_file(target, content, plain_mode(status.st_mode), COPY_DATE)


def _is_ours(path: Path, own_cache: Path) -> bool:
    """Whether this is the cache, or a lock under a name of the user's choice."""
    if path.name.endswith(".lock") and path.is_file():
        with path.open("rb") as file:
            return LOCK_MARK.encode() in file.read(64)
    return path.name == own_cache.name and path.resolve() == own_cache


def _link_target(path: Path) -> str:
    return layout.decode(os.readlink(os.fsencode(path)))
