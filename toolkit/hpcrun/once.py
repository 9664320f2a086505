"""Work that many ranks ask for and one should do."""

import fcntl
import os
from contextlib import contextmanager
from typing import Iterator


@contextmanager
def turn(lock_file: str) -> Iterator[None]:
    """Wait for the others. The lock dies with its holder; some file systems have none to give."""
    descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:
            pass
        yield
    finally:
        os.close(descriptor)
