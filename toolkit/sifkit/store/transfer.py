"""What every transfer shares: workers, and retries with back-off."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from sifkit.errors import SifkitError
from sifkit.progress import human_size

T = TypeVar("T")
R = TypeVar("R")

MIB = 1 << 20
JOBS = 8
# Lustre keeps a file on one disk server unless told otherwise; every node reads an image at once.
SET_STRIPES = ("lfs", "setstripe", "--stripe-count", "8", "--stripe-size", "4M")
ATTEMPTS = 8  # About half a minute of waiting in all.
FIRST_ATTEMPTS = 3  # A server that has never answered is more likely misspelt than down.


class Transient(SifkitError):
    """A failure that may not recur."""


def retrying(action: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    for attempt in range(attempts - 1):
        try:
            return action()
        except Transient:
            time.sleep(0.25 * 2**attempt * random.uniform(0.5, 1.5))
    return action()


@contextmanager
def in_parallel(work: Callable[[T], R], items: Iterable[T], jobs: int) -> Iterator[Iterator[R]]:
    """Yield the results in order. Leaving the block drops what has not started."""
    pool = ThreadPoolExecutor(jobs)
    try:
        yield map(work, items) if jobs == 1 else pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def share(moved: int, size: int) -> str:
    return f"{human_size(moved)} of {human_size(size)} ({moved / size:.1%})"
