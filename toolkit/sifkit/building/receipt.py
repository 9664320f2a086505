"""Remember which lock an image was built from, so that an unchanged image is not rebuilt."""

from dataclasses import asdict
from pathlib import Path

from sifkit.core import cache
from sifkit.core.results import Built
from sifkit.core.version import VERSION
from sifkit.lockfile import Lock


def remember(lock: Lock, built: Built, *, allow_unfit: bool) -> None:
    facts = {name: value for name, value in asdict(built).items() if name != "path"}
    cache.remember(_key(lock, built.path, allow_unfit), facts)


def recall(lock: Lock, path: Path, *, allow_unfit: bool) -> Built | None:
    facts = cache.recall(_key(lock, path, allow_unfit)) if path.is_file() else None
    return facts and Built(**facts | {"path": path, "warnings": tuple(facts["warnings"])})


def _key(lock: Lock, path: Path, allow_unfit: bool) -> str:
    """Any change to the image changes this key, because no program can restore a ctime."""
    status = path.stat()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return cache.key("built", VERSION, lock.dump(), stamp, allow_unfit)
