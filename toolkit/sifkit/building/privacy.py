"""Whoever can read a pack or an image can read all of it. So it is as private as its files."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sifkit import bases
from sifkit.core import progress
from sifkit.formats.outputs import OutputKind, output_file
from sifkit.lockfile import Lock
from sifkit.lockfile.pins import BasePin
from sifkit.spec.model import Base
from sifkit.userfiles.copied_to_image import locked_copy
from sifkit.userfiles.project_source import locked_source, source_files


class Privacy:
    """Who can read all of the files and folders that were added."""

    def __init__(self) -> None:
        self._reason = ""  # Names the first that not everyone can read.
        self._groups = set[int | None]()  # For all of those, the group that can, if there is one.

    def add(self, path: Path, status: os.stat_result) -> None:
        if missing := _missing_bit(status.st_mode):
            self._reason = self._reason or f"others cannot read {path}"
            self._groups.add(status.st_gid if status.st_mode & missing << 3 else None)

    def add_unknown(self, path: Path) -> None:
        self._reason = self._reason or f"the files that went into {path} have changed"
        self._groups.add(None)

    @contextmanager
    def output_file(
        self,
        path: Path,
        kind: OutputKind | None,
        when_final: Callable[[os.stat_result], None] | None = None,
    ) -> Iterator[BinaryIO]:
        mode = 0o600 if None in self._groups else 0o640 if self._reason else 0o666
        with output_file(path, kind, mode=mode, when_final=when_final) as file:
            if self._reason and self._groups != {os.fstat(file.fileno()).st_gid}:
                os.fchmod(file.fileno(), 0o600)
            yield file
        if self._reason:
            readers = "you and your group" if path.stat().st_mode & stat.S_IRGRP else "you"
            progress.note(f"only {readers} can read {path}, as {self._reason}")


def privacy_of(path: Path) -> Privacy:
    """For a file that is made from this one."""
    privacy = Privacy()
    privacy.add(path, path.stat())
    return privacy


def privacy_of_inputs(lock: Lock, folder: Path, *, thin: bool) -> Privacy:
    """For an image with the user's files that `lock` names, and its base unless it is `thin`."""
    privacy, paths = Privacy(), [*_copied_paths(lock, folder), *_package_paths(lock, folder)]
    if lock.base and lock.base.kind != "image" and not thin:
        paths += _base_paths(lock.base, folder)
        if not bases.is_current(lock.base, folder):  # Its layers come from the cache.
            privacy.add_unknown(folder / lock.base.source)
    for path in filter(Path.exists, _with_folders(folder, paths)):
        privacy.add(path, path.stat())
    return privacy


def _copied_paths(lock: Lock, folder: Path) -> Iterator[Path]:
    for listing in filter(None, (locked_copy(pin, folder) for pin in lock.files)):
        yield listing.source
        yield from (listing.path(entry.name) for entry in listing if _missing_bit(entry.mode))


def _package_paths(lock: Lock, folder: Path) -> Iterator[Path]:
    for pin in lock.pypi:
        if pin.path:
            yield (path := folder / pin.path)
            if path.is_dir():
                names = source_files(path.resolve(), locked_source(pin, folder))
                yield from _with_folders(path, [path / name for name in names])


def _base_paths(pin: BasePin, folder: Path) -> list[Path]:
    used = bases.local_files(Base.model_validate({pin.kind: pin.source}), folder, pin)
    return [folder / pin.source, *(path for path in used if not path.is_symlink())]


def _with_folders(top: Path, paths: Sequence[Path]) -> list[Path]:
    """Also the folders through which one reaches them from `top`."""
    parents = {path.parent for path in paths}
    inside = (parent.relative_to(top) for parent in parents if parent.is_relative_to(top))
    folders = {up for name in inside for up in (name, *name.parents) if up.name not in ("", "..")}
    return [*(top / name for name in sorted(folders)), *paths]


def _missing_bit(mode: int) -> int:
    """The permission that others need to read this, if they lack it."""
    needed = stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
    return 0 if stat.S_ISLNK(mode) else needed & ~mode
