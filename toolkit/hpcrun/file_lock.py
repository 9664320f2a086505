"""A file lock, so that only one of many ranks does a piece of work."""

import fcntl
import os
from contextlib import contextmanager, suppress
from typing import Iterator


@contextmanager
def locked(lock_file: str) -> Iterator[None]:
    """Wait for the lock and hold it. On a file system without locks, go on without one.

    The kernel releases the lock if the process dies.
    """
    descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
