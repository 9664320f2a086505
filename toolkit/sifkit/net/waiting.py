"""Tell the user what sifkit is waiting for, so that a slow step does not look like a hang."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

from sifkit.core import progress
from sifkit.core.files import open_locked


@contextmanager
def reporting(describe: Callable[[], str]) -> Iterator[None]:
    """Print what `describe` returns at regular times, for as long as the block runs."""
    finished = threading.Event()

    def report() -> None:
        while not finished.wait(progress.SECONDS_BETWEEN_LINES):
            progress.note(describe())

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def open_in_turn(path: Path, activity: str) -> BufferedRandom:
    """Open and lock `path`. Another build may hold the lock while it does `activity`."""
    with reporting(lambda: f"Waiting for another build, which is {activity}"):
        return open_locked(path)
