"""A lock between the processes of one node, which also works where `flock` does not.

The lock is a symbolic link that names its process. If two processes take over the lock of a dead
one at the same moment, both may get it. So it only saves work, and must not be needed for safety.
"""

import os
import time
from contextlib import contextmanager, suppress
from typing import Iterator

from hpcrun import host

POLL_SECONDS = 0.1


def process_name(pid: object) -> str:
    """A name that no other process has, not even one that gets the same number later."""
    fields = host.read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    is_running = fields and fields[0] != "Z"
    return f"{pid}-{fields[19]}-{host.short_hostname()}" if is_running else ""


def is_running_here(name: str) -> bool:
    return process_name(name.partition("-")[0]) == name


@contextmanager
def held(lock: str) -> Iterator[None]:
    while True:
        try:
            os.symlink(process_name(os.getpid()), lock)
            break
        except FileExistsError:
            with suppress(FileNotFoundError):
                holder = os.readlink(lock)
                if is_running_here(holder):
                    time.sleep(POLL_SECONDS)
                elif os.readlink(lock) == holder:
                    os.unlink(lock)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.unlink(lock)
