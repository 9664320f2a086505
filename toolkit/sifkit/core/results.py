"""What the commands return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Locked:
    """A lock that is current."""

    path: Path
    site: str
    versions: Mapping[str, str]  # Of each conda and PyPI package.
    notes: tuple[str, ...]  # What the site got, and why.


@dataclass(frozen=True, kw_only=True)
class Built:
    """A finished image."""

    path: Path
    site: str
    sha256: str  # Of the file.
    identity: str  # Of the content, which signing does not change.
    size: int
    files: int
    tested: bool  # False if the spec has smoke tests that could not be run.
    warnings: tuple[str, ...]
