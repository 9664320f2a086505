"""Walk and hash the user's own files and folders.

Locks hold hashes of three things: `files` (below), a project (project.py) and what a base copies
(bases/local.py). Each has its own rule for what to skip. Changing a rule makes old locks stale,
so each entry of `files` records the version of its rules.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Final

from sifkit.core import cache
from sifkit.core.errors import SifkitError
from sifkit.core.files import plain_mode, sha256_file
from sifkit.formats.squashfs import layout
from sifkit.lockfile.file import has_lock_heading

# A path relative to the top of the walk ("" or "/a/b"), the full path, and its status.
WalkEntry = tuple[str, Path, os.stat_result]

# Git data, caches and sifkit's output. Builds and commits change them, which would make the lock
# stale.
ALWAYS_SKIPPED = r"\.git|__pycache__|.*\.sif|\..*\.partial"
GENERATED = re.compile(rf"{ALWAYS_SKIPPED}|\.DS_Store")  # macOS writes it when it shows a folder.
# Version 1 of the rules skips every NAME.WORD.lock instead, and keeps all symlinks as they are.
GENERATED_1 = re.compile(rf"{ALWAYS_SKIPPED}|[^.]+(\.[^.]+)+\.lock")
COPY_RULES: Final = 2
WORTH_REMEMBERING = 1 << 22  # Fewer bytes than this are simply read again.
SETTLED_SECONDS = 2  # Lustre and NFS may keep times in whole seconds.


def walk(
    top: Path, skip: Callable[[Path], bool], follow: Callable[[Path], bool] = lambda link: False
) -> Iterator[WalkEntry]:
    """Yield `top` and everything in it, in a fixed order. `follow` is asked about each symlink."""
    pending = [("", top, top.stat())]
    while pending:
        suffix, path, status = pending.pop()
        yield suffix, path, status
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(os.fsencode(path)), reverse=True):
                child, child_suffix = path / os.fsdecode(name), f"{suffix}/{layout.decode(name)}"
                if not skip(child):
                    status = child.lstat()
                    if stat.S_ISLNK(status.st_mode) and follow(child):
                        status = child.stat()
                    pending.append((child_suffix, child, status))


def file_hashes(paths: Sequence[Path]) -> list[str]:
    """The SHA-256 of each file. Much data is read again only if a size, time or inode changed."""

    def compute() -> list[str]:
        if len(paths) == 1:
            return [sha256_file(paths[0])]
        return [file_hash(path) for path in paths]  # A large file is also remembered on its own.

    statuses = [path.stat() for path in paths]
    is_small = sum(status.st_size for status in statuses) < WORTH_REMEMBERING
    if is_small or any(status.st_ctime > time.time() - SETTLED_SECONDS for status in statuses):
        return compute()
    stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    return cache.memo(cache.key("hashes", list(map(os.path.abspath, paths)), stamps), compute)


def file_hash(path: Path) -> str:
    return file_hashes([path])[0]


def files_to_copy(
    source: Path, rules: int = COPY_RULES, *, everything: bool = False
) -> Iterator[WalkEntry]:
    """Yield what a copy of `source` holds. Generated files are skipped, unless `everything`."""
    own_cache, generated = cache.host_root().resolve(), GENERATED_1 if rules == 1 else GENERATED

    def is_generated(path: Path) -> bool:
        return (
            bool(generated.fullmatch(path.name))
            or (path.name.endswith(".lock") and has_lock_heading(path))
            or (path.name == own_cache.name and path.resolve() == own_cache)
        )

    for suffix, path, status in walk(
        source,
        skip=lambda path: not everything and is_generated(path),
        follow=lambda link: rules > 1 and _must_copy_target(link, source),
    ):
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            raise SifkitError(
                f"cannot copy {path}: it is a device, pipe or socket", hint="move it elsewhere"
            )
        yield suffix, path, status


def _must_copy_target(link: Path, top: Path) -> bool:
    """Whether `link` works here, but would not work in a copy of `top`."""
    if not os.path.exists(link):
        return False
    real, name = link.resolve(), link.relative_to(top)
    in_copy = Path(os.path.normpath(name.parent / link.readlink()))
    stays_inside = not in_copy.is_absolute() and ".." not in in_copy.parts
    is_loop = any((top / parent).resolve().is_relative_to(real) for parent in name.parents)
    return not is_loop and not (stays_inside and (top / in_copy).resolve() == real)


def copy_digest(source: Path, rules: int = COPY_RULES) -> str:
    """The hash that a lock holds for one entry of `files`."""
    total = hashlib.sha256()
    for entry in files_to_copy(source, rules):
        _, path, status = entry
        total.update(digest_input(entry, file_hash(path) if stat.S_ISREG(status.st_mode) else ""))
    return total.hexdigest()


def digest_input(entry: WalkEntry, sha256: str) -> bytes:
    """What one file, folder or symlink adds to `copy_digest`. Only a file needs `sha256`."""
    suffix, path, status = entry
    facts: list[object] = [suffix]
    if stat.S_ISREG(status.st_mode):
        facts += [plain_mode(status.st_mode), sha256]
    elif stat.S_ISLNK(status.st_mode):
        facts.append(link_target(path))
    return json.dumps(facts).encode()


def link_target(path: Path) -> str:
    return layout.decode(os.readlink(os.fsencode(path)))
