"""Tell the user what sifkit is waiting for, so that a slow step does not look like a hang."""

from io import BufferedRandom
from pathlib import Path

from sifkit.core import progress
from sifkit.core.files import open_locked


def open_in_turn(path: Path, activity: str) -> BufferedRandom:
    """Open and lock `path`. Another build may hold the lock while it does `activity`."""
    with progress.reporting(lambda: f"Waiting for another build, which is {activity}"):
        return open_locked(path)
