"""Hashes of the local files that a base is made from."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from sifkit.core import cache
from sifkit.core.errors import SifkitError
from sifkit.core.files import sha256_file

WORTH_REMEMBERING = 1 << 22
LOCK_HEADING = b"# A sifkit lock."


def file_hash(path: Path) -> str:
    """A large file is read again only when its size, times or inode have changed."""
    try:
        status = path.stat()
        if not path.is_file():
            raise SifkitError(f"{path} is not a regular file", hint="name a file as the base")
        if status.st_size < WORTH_REMEMBERING:
            return sha256_file(path)
        state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return cache.memo(cache.key("hash", str(path.resolve()), state), lambda: sha256_file(path))
    except OSError as error:
        raise SifkitError(
            f"cannot read {path}: {error.strerror}", hint="put it back, or change the spec's base"
        ) from None


def fingerprint(folder: Path, names: Iterable[str]) -> str:
    """One hash of these paths' names, contents, targets and whether they are programs."""

    def describe(path: Path) -> object:
        if path.is_symlink():
            return os.readlink(path)
        return [file_hash(path), bool(path.stat().st_mode & 0o100)] if path.is_file() else None

    return cache.key([(name, describe(folder / name)) for name in sorted(set(names))])


def below(folder: Path, name: str) -> Iterator[str]:
    """`name` and all that it holds, less what changes when a lock is built or committed."""
    yield name
    if (folder / name).is_dir() and not (folder / name).is_symlink():
        for path in sorted((folder / name).iterdir()):
            if not _is_by_product(path):
                yield from below(folder, os.path.normpath(os.path.join(name, path.name)))


def _is_by_product(path: Path) -> bool:
    """With these, a base that copies its whole folder would never be current."""
    if path.suffix == ".lock" and path.is_file():
        with path.open("rb") as file:
            return LOCK_HEADING in file.read(64)
    return (
        path.suffix in (".sif", ".partial")
        or path.name == ".git"
        or path.absolute() == cache.root()
    )
