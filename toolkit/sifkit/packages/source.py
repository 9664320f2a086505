"""Build a wheel from source."""

from pathlib import Path

from sifkit.files import sha256_file
from sifkit.packages import local


def source_digest(path: Path) -> str | None:
    """The hash by which a lock knows a local archive or project folder; None if it is gone."""
    if path.is_dir():
        return local.digest(path)
    return sha256_file(path) if path.is_file() else None
