"""The one folder that holds everything sifkit keeps between builds, and all its scratch space.

    segments/    packed packages and base layers, by the hash of what they were made from
    downloads/   files by their SHA-256
    memos/       small results that are slow to work out again
    resolvers/   the resolvers' own caches
    scratch/     one folder for each piece of work in progress

Entries appear atomically and are checked when they are read, so any of them can be lost.
"""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sifkit.core.errors import SifkitError
from sifkit.core.files import atomic_output, lock_file

T = TypeVar("T")

SCRATCH_PREFIX = "sifkit-"


def root() -> Path:
    if chosen := os.environ.get("SIFKIT_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    if scratch := _cluster_scratch():  # A cluster's homes are small, and count files.
        return Path(scratch, "sifkit-cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sifkit"


@functools.cache
def _cluster_scratch() -> str | None:
    from hpcrun.site import scratch_folder

    return scratch_folder()


def folder(name: str) -> Path:
    path = root() / name
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SifkitError(
            f"cannot create the cache folder {path}: {error.strerror}",
            hint="set SIFKIT_CACHE_DIR to a folder that you can write to",
        ) from None
    return path


def key(*inputs: object) -> str:
    """The name for whatever these JSON values decide."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def touch(path: Path) -> None:
    """Mark an entry as recently used."""
    with suppress(OSError):
        os.utime(path)


def recall(name: str) -> Any:
    """The JSON value that was remembered under this key; None if it is missing or damaged."""
    path = root() / "memos" / name
    with suppress(OSError):
        checksum, _, text = path.read_bytes().partition(b"\n")
        if checksum == hashlib.sha256(name.encode() + text).hexdigest().encode():
            touch(path)
            return json.loads(text)
    return None


def remember(name: str, value: object) -> None:
    text = json.dumps(value).encode()
    with atomic_output(folder("memos") / name, sync=False) as file:
        file.write(hashlib.sha256(name.encode() + text).hexdigest().encode() + b"\n" + text)


def memo(name: str, compute: Callable[[], T]) -> T:
    """The remembered result of `compute`, which must survive a round trip through JSON."""
    value: T | None = recall(name)
    if value is None:
        value = compute()
        remember(name, value)
    return value


@contextmanager
def scratch() -> Iterator[Path]:
    """A private folder that is removed afterwards or, if this process is killed, by the next."""
    with in_use():
        path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=folder("scratch")))
        descriptor = os.open(path, os.O_RDONLY)
        try:
            lock_file(descriptor, fcntl.LOCK_EX)
            yield path
        finally:
            remove(path)
            os.close(descriptor)


@contextmanager
def in_use() -> Iterator[None]:
    """Keep every other process from pruning the cache."""
    descriptor = os.open(folder("."), os.O_RDONLY)
    try:
        lock_file(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
