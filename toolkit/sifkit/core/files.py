"""Files that appear whole or not at all, and their hashes."""

import fcntl
import glob
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sifkit.core.errors import SifkitError


@contextmanager
def atomic_output(
    path: Path, *, mode: int = 0o666, sync: bool = True, replace: bool = True
) -> Iterator[BinaryIO]:
    """Yield a file that takes the name `path` only if the block succeeds.

    An earlier file is replaced, never rewritten, so a job that has it mounted keeps its bytes.
    Without `replace`, the first writer to finish keeps the name.
    What a killed writer left behind is removed by the next one.
    """
    if path.exists() and not path.is_file():
        raise SifkitError(f"cannot write {path}: it is not a regular file", hint="name a file")
    stem = f".{path.name[:100]}."
    for leftover in path.parent.glob(f"{glob.escape(stem)}*.partial"):
        if is_abandoned(leftover):
            leftover.unlink(missing_ok=True)
    partial = path.with_name(f"{stem}{secrets.token_hex(4)}.partial")
    try:
        file = open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except OSError as error:
        raise SifkitError(
            f"cannot write {path}: {error.strerror}",
            hint="choose a folder that exists and that you can write to",
        ) from None
    try:
        with file:
            hold(file.fileno(), fcntl.LOCK_EX)
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
            if replace or not _link_if_free(partial, path):
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _link_if_free(file: Path, name: Path) -> bool:
    """Whether `name` now names something; not so on a file system without hard links."""
    with suppress(OSError):
        name.hardlink_to(file)
    return name.exists()


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    with atomic_output(path, mode=mode) as file:
        file.write(content)


def hold(descriptor: int, kind: int) -> None:
    """Lock an open file until it is closed. Some cluster file systems have no locks to give."""
    with suppress(OSError):
        fcntl.flock(descriptor, kind)


def is_abandoned(path: Path) -> bool:
    """Whether it is certain that no living process holds `path`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True


def sha256_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:  # file_digest's buffer costs more than a small file.
        while data := file.read(1 << 16):
            digest.update(data)
    return digest.hexdigest()


def read_range(descriptor: int, offset: int, size: int, chunk: int = 1 << 20) -> Iterator[bytes]:
    """Yield up to `size` bytes from `offset`. Threads may share the descriptor."""
    end = offset + size
    while offset < end and (data := os.pread(descriptor, min(chunk, end - offset), offset)):
        offset += len(data)
        yield data


def sha256_range(descriptor: int, offset: int, size: int) -> str:
    digest = hashlib.sha256()
    for data in read_range(descriptor, offset, size):
        digest.update(data)
    return digest.hexdigest()


def copy_range(source: int, offset: int, size: int, target: int, position: int) -> None:
    """Copy bytes between open files, inside the kernel where the file systems allow it."""
    done = 0
    with suppress(OSError, AttributeError):  # A real fault recurs in the plain copy below.
        while done < size and (
            step := os.copy_file_range(source, target, size - done, offset + done, position + done)
        ):
            done += step
    for data in read_range(source, offset + done, size - done):
        view = memoryview(data)
        while view:
            step = os.pwrite(target, view, position + done)
            view, done = view[step:], done + step
