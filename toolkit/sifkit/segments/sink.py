"""Where files go, one at a time. Packages stream from their archives and never touch the disk."""

import io
import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO

from sifkit.core.errors import FormatError
from sifkit.formats.squashfs import EPOCH, layout


class Sink(ABC):
    """Paths are taken from the root. Parents are implied, and a later entry replaces an earlier."""

    @abstractmethod
    def add_file(
        self, path: str, content: IO[bytes], mode: int = 0o644, mtime: int = EPOCH
    ) -> None: ...

    @abstractmethod
    def add_directory(self, path: str, mode: int = 0o755) -> None: ...

    @abstractmethod
    def add_symlink(self, path: str, target: str) -> None: ...

    @abstractmethod
    def add_hard_link(self, path: str, original: str) -> None: ...

    def add_bytes(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self.add_file(path, io.BytesIO(content), mode)


def plain_mode(mode: int) -> int:
    """Keep only whether a file is a program, so that no umask reaches an image."""
    return 0o755 if mode & 0o111 else 0o644


def normalise(path: str) -> str:
    """`path` without empty parts. It must stay within the root, and be fit to store."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in path:
        raise FormatError(f"the path {path!r} leads out of the image")
    if len(path) > 63 and any(len(layout.encode(part)) > layout.MAX_NAME for part in parts):
        raise FormatError(f"the path {path!r} has a name of more than {layout.MAX_NAME} bytes")
    return "/".join(parts)


class FolderSink(Sink):
    """Writes what belongs under `folder` to this machine's disk, for programs to run from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def add_file(
        self, path: str, content: IO[bytes], mode: int = 0o644, mtime: int = EPOCH
    ) -> None:
        place = self._vacate(path)
        with place.open("xb") as file:
            shutil.copyfileobj(content, file)
        place.chmod(mode)
        os.utime(place, (mtime, mtime))

    def add_directory(self, path: str, mode: int = 0o755) -> None:
        self._inside(path).mkdir(parents=True, exist_ok=True)

    def add_symlink(self, path: str, target: str) -> None:
        self._vacate(path).symlink_to(target)

    def add_hard_link(self, path: str, original: str) -> None:
        shutil.copy2(self._inside(original), self._vacate(path))

    def _vacate(self, path: str) -> Path:
        parent, _, name = normalise(path).rpartition("/")
        place = self._inside(parent) / name
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        return place

    def _inside(self, path: str) -> Path:
        place = Path("/", normalise(path)).resolve()
        if not place.is_relative_to(self._folder):
            raise FormatError(f"the path {path!r} leads out of the environment")
        return place
