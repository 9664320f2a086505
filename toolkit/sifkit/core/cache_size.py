"""Measure the cache, and keep it within its cap."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sifkit.core import cache
from sifkit.core.errors import SifkitError

DEFAULT_CAP = "50GB"
ONE_BY_ONE = ("segments", "downloads", "memos")
AS_A_WHOLE = ("resolvers/uv", "resolvers/conda")  # Only their owners know what belongs together.
# SIFKIT_CACHE_DIR may name a folder that has a `downloads` or a `scratch` of the user's own.
OUR_NAMES = re.compile(r"\.?[0-9a-f]{64}(\.resume|\.[0-9a-f]{8}\.partial)?|[0-9a-f]{12}\.log")


class CacheEntry(NamedTuple):
    last_used: float
    size: int
    area: str
    path: Path


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([KMGT]?)(I?)B?", text.strip().upper())
    if not match:
        raise SifkitError(f"'{text}' is not a size", hint="write one like 500MB or 20GB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))


def cap() -> int:
    return parse_size(os.environ.get("SIFKIT_CACHE_MAX_SIZE") or DEFAULT_CAP)


def entries() -> Iterator[CacheEntry]:
    for area in (*ONE_BY_ONE, *AS_A_WHOLE):
        folder = cache.root() / area
        statuses = list(_files(folder))
        if area in ONE_BY_ONE:
            yield from (
                CacheEntry(status.st_mtime, status.st_size, area, path)
                for path, status in statuses
                if path.parent == folder and OUR_NAMES.fullmatch(path.name)
            )
        elif statuses:
            newest = max(status.st_mtime for _, status in statuses)
            yield CacheEntry(newest, sum(status.st_size for _, status in statuses), area, folder)


def prune(max_size: int) -> int | None:
    """Remove what killed builds left, and the least recently used entries beyond `max_size`.

    Return the bytes freed; None if a build is using the cache, and so nothing was done.
    """
    descriptor = os.open(cache.folder("."), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError:  # Without locks, only its age shows that work is abandoned.
            return _evict(max_size, spare_seconds=24 * 3600)
        return _evict(max_size, spare_seconds=0)
    finally:
        os.close(descriptor)


def _evict(max_size: int, spare_seconds: float) -> int:
    limit = time.time() - spare_seconds if spare_seconds else float("inf")
    for folder in (cache.root() / "scratch").glob(f"{cache.SCRATCH_PREFIX}*"):
        if folder.lstat().st_mtime < limit:
            cache.remove(folder)
    found = sorted(entries())
    total = before = sum(entry.size for entry in found)
    for entry in found:
        if entry.last_used < limit and (total > max_size or entry.path.suffix == ".partial"):
            cache.remove(entry.path)
            total -= entry.size
    return before - total


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield (path := Path(parent, name)), path.lstat()
