"""Copy the user's own files and folders into a segment."""

import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import IO, cast

from sifkit.core import progress
from sifkit.core.files import plain_mode
from sifkit.formats.squashfs import EPOCH
from sifkit.lockfile.local import digest_input, files_to_copy, link_target
from sifkit.segments.sink import Sink

# This differs from the packages' date, so Python ignores the bytecode of a replaced module.
COPY_DATE = EPOCH + 2


def copy(source: Path, target: str, rules: int, sink: Sink) -> str:
    """Return the `copy_digest` of what was stored. Hard links become copies, stored once."""
    total = hashlib.sha256()
    for entry in files_to_copy(source, rules):
        suffix, path, status = entry
        content = hashlib.sha256()
        # Add the top folder only if it is empty: `target` may be a symlink in the base, like /bin.
        if suffix or not stat.S_ISDIR(status.st_mode) or not any(path.iterdir()):
            store(path, status, target + suffix, sink, content.update)
        total.update(digest_input(entry, content.hexdigest()))
    return total.hexdigest()


def store(
    path: Path,
    status: os.stat_result,
    target: str,
    sink: Sink,
    on_read: Callable[[bytes], None] = lambda data: None,
) -> None:
    """Add one file, folder or symlink to `sink`. `on_read` gets a file's content, in pieces."""
    if stat.S_ISLNK(status.st_mode):
        if not os.path.exists(path):
            progress.warn(f"{path} is a link to {path.readlink()}, which does not exist here")
        sink.add_symlink(target, link_target(path))
    elif stat.S_ISDIR(status.st_mode):
        sink.add_directory(target)
    else:
        with path.open("rb") as file:
            content = cast("IO[bytes]", _ObservedFile(file, on_read))
            sink.add_file(target, content, plain_mode(status.st_mode), COPY_DATE)


class _ObservedFile:
    def __init__(self, file: IO[bytes], on_read: Callable[[bytes], None]) -> None:
        self._file, self._on_read = file, on_read

    def read(self, size: int = -1) -> bytes:
        self._on_read(data := self._file.read(size))
        return data
