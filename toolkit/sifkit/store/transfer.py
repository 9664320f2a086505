"""What every transfer shares: workers, and retries with back-off."""

import random
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from sifkit.core.errors import SifkitError
from sifkit.core.progress import human_size

T = TypeVar("T")
R = TypeVar("R")

MIB = 1 << 20
JOBS = 8
# Lustre keeps a file on one disk server unless told otherwise; every node reads an image at once.
SET_STRIPES = ("lfs", "setstripe", "--stripe-count", "8", "--stripe-size", "4M")
ATTEMPTS = 8  # About half a minute of waiting in all.
FIRST_ATTEMPTS = 3  # A server that has never answered is more likely misspelt than down.

_worker = threading.local()


class Transient(SifkitError):
    """A failure that may not recur."""


def retrying(action: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    for attempt in range(attempts - 1):
        try:
            return action()
        except Transient:
            called_off = getattr(_worker, "called_off", threading.Event())
            if called_off.wait(0.25 * 2**attempt * random.uniform(0.5, 1.5)):
                raise
    return action()


@contextmanager
def in_parallel(work: Callable[[T], R], items: Iterable[T], jobs: int) -> Iterator[Iterator[R]]:
    """Yield the results in order. Leaving the block drops queued work, and ends retries."""
    called_off = threading.Event()
    pool = ThreadPoolExecutor(
        jobs, initializer=setattr, initargs=(_worker, "called_off", called_off)
    )
    try:
        yield map(work, items) if jobs == 1 else pool.map(work, items)
    finally:
        called_off.set()
        pool.shutdown(cancel_futures=True)


def share(moved: int, size: int) -> str:
    return f"{human_size(moved)} of {human_size(size)} ({moved / size:.1%})"
