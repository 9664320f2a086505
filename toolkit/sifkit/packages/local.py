"""Copy the user's own files and folders into a segment."""

import os
import stat
from pathlib import Path

from sifkit.core import progress
from sifkit.core.files import plain_mode
from sifkit.formats.squashfs import EPOCH
from sifkit.lockfile.local import files_to_copy, link_target
from sifkit.segments.sink import Sink

# This differs from the packages' date, so Python ignores the bytecode of a replaced module.
COPY_DATE = EPOCH + 2


def copy(source: Path, target: str, rules: int, sink: Sink) -> None:
    """Hard links become copies, which are stored once."""
    for suffix, path, status in files_to_copy(source, rules):
        # Add the top folder only if it is empty: `target` may be a symlink in the base, like /bin.
        if suffix or not stat.S_ISDIR(status.st_mode) or not any(path.iterdir()):
            store(path, status, target + suffix, sink)


def store(path: Path, status: os.stat_result, target: str, sink: Sink) -> None:
    """Add one file, folder or symlink to `sink`."""
    if stat.S_ISLNK(status.st_mode):
        if not os.path.exists(path):
            progress.warn(f"{path} is a link to {path.readlink()}, which does not exist here")
        sink.add_symlink(target, link_target(path))
    elif stat.S_ISDIR(status.st_mode):
        sink.add_directory(target)
    else:
        with path.open("rb") as content:
            sink.add_file(target, content, plain_mode(status.st_mode), COPY_DATE)
