"""Measure the cache, and keep it within its size limit."""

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
FILE_AREAS = ("segments", "downloads", "memos")
FOLDER_AREAS = (
    "resolvers/uv",
    "resolvers/conda",
)  # Each is removed as a whole.
# Only these names are removed: SIFKIT_CACHE_DIR may be a folder with the user's own `downloads`.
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
    number, prefix, binary = match.groups()
    power = ("", "K", "M", "G", "T").index(prefix)
    return int(float(number) * (1024 if binary else 1000) ** power)


def cap() -> int:
    return parse_size(os.environ.get("SIFKIT_CACHE_MAX_SIZE") or DEFAULT_CAP)


def entries() -> Iterator[CacheEntry]:
    for area in (*FILE_AREAS, *FOLDER_AREAS):
        folder = cache.root() / area
        statuses = list(_files(folder))
        if area in FILE_AREAS:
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

    Return how many bytes were freed. If a build is using the cache, do nothing and return None.
    """
    descriptor = os.open(cache.folder("."), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    except OSError:  # This file system has no locks, so anything recent may still be in use.
        return _evict(max_size, used_before=time.time() - 24 * 3600)
    else:
        return _evict(max_size, used_before=float("inf"))
    finally:
        os.close(descriptor)


def _evict(max_size: int, used_before: float) -> int:
    for folder in (cache.root() / "scratch").glob(f"{cache.SCRATCH_PREFIX}*"):
        if folder.lstat().st_mtime < used_before:
            cache.remove(folder)
    found = sorted(entries())
    total = before = sum(entry.size for entry in found)
    for entry in found:
        if entry.last_used < used_before and (total > max_size or entry.path.suffix == ".partial"):
            cache.remove(entry.path)
            total -= entry.size
    return before - total


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield (path := Path(parent, name)), path.lstat()
