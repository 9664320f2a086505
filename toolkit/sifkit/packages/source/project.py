"""A project folder of the user's: which files are its source, their hash, and a copy of them."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sifkit.core import cache
from sifkit.core.files import sha256_file
from sifkit.packages import local
from sifkit.packages.source import git
from sifkit.segments.sink import plain_mode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Rules = Sequence[tuple[Path, "GitIgnoreSpec"]]  # Each .gitignore's folder, innermost first.

# What tools leave anywhere, and what build backends leave at the top. Git can vouch for either.
LITTER = re.compile(
    r".*\.(egg-info|pyc|sqfs|sif\..*|(cpython-[\w-]+|abi3)\.so)|slurm-\d+\.out"
    r"|\.(eggs|tox|nox|pixi|hg|svn|ipynb_checkpoints|DS_Store)"
)
BUILD_FOLDERS = ("build", "dist", "_skbuild", ".pdm-build")
SIGNS_OF_A_TOOL = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
LOCK_HEADING = b"# A sifkit lock."
SETTLED_SECONDS = 2  # Lustre and NFS may keep times in whole seconds.


def source_digest(path: Path) -> str | None:
    """The hash by which a lock knows a local archive or project folder; None if it is gone."""
    if not path.is_dir():
        return sha256_file(path) if path.is_file() else None
    folder = path.resolve()
    files = source_files(folder)
    times = [(name, (folder / name).stat()) for name in files if (folder / name).exists()]
    if any(status.st_ctime > time.time() - SETTLED_SECONDS for _, status in times):
        return _digest(folder, files)
    stamps = [(name, status.st_ino, status.st_size, status.st_ctime_ns) for name, status in times]
    return cache.memo(cache.key("project", str(folder), stamps), lambda: _digest(folder, files))


def copy_project(folder: Path, destination: Path) -> Path:
    """Copy the source to where a backend may litter; return its place, in or at `destination`."""
    folder = folder.resolve()
    repository = git.repository_of(folder) if git.tracked_files(folder) else None
    copy = destination / folder.relative_to(repository or folder)
    copy.mkdir(parents=True)
    for name in source_files(folder):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
        (copy / name).chmod(plain_mode((folder / name).stat().st_mode))
    if repository:
        git.lend_history(repository, destination)
    return copy


def source_files(folder: Path) -> list[str]:
    """What git tracks, and what it could but for litter. Links count as what they lead to."""
    tracked = git.tracked_files(folder)
    rules: Rules = []
    if tracked and (repository := git.repository_of(folder)):
        parents = [parent for parent in folder.parents if parent.is_relative_to(repository)]
        rules = [rule for parent in parents for rule in _rules_in(parent)]
    found = {str(path.relative_to(folder)) for path in _walk(folder, rules, (folder,))}
    found |= {name for name in tracked if name not in found and (folder / name).is_file()}
    return sorted(name for name in found if not _is_ours(folder, name))


def _walk(folder: Path, rules: Rules, within: Sequence[Path]) -> Iterator[Path]:
    rules = [*_rules_in(folder), *rules]
    for path in folder.iterdir():
        is_folder = os.path.isdir(path)
        if LITTER.fullmatch(path.name) or _is_ignored(path, is_folder, rules):
            continue
        if not is_folder:
            yield from [path] if os.path.isfile(path) else []
        elif _may_hold_source(path, within):
            yield from _walk(path, rules, (*within, path.resolve()))


def _may_hold_source(folder: Path, within: Sequence[Path]) -> bool:
    real = folder.resolve()
    is_loop = any(path.is_relative_to(real) for path in within)
    if is_loop or local.LEFT_OUT.fullmatch(folder.name) or real == cache.root().resolve():
        return False
    if folder.is_symlink() and folder.readlink().is_absolute():
        return False  # Shared code is linked by a relative path, and data by an absolute one.
    if len(within) == 1 and folder.name in BUILD_FOLDERS:
        return (folder / "__init__.py").exists()
    return not any(os.path.exists(folder / sign) for sign in SIGNS_OF_A_TOOL)


def _rules_in(folder: Path) -> Rules:
    if not os.path.isfile(path := folder / ".gitignore"):
        return []
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        with suppress(ValueError, re.error):  # As git does, pass over a malformed line.
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder, GitIgnoreSpec(patterns))]


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    for folder, spec in rules:
        name = str(path)[len(str(folder)) :].lstrip("/") + ("/" if is_folder else "")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False


def _is_ours(folder: Path, name: str) -> bool:
    """A lock holds this hash, so it cannot be part of it, even once it is committed."""
    if not name.endswith((".lock", ".toml")):
        return bool(local.LEFT_OUT.fullmatch(name.rpartition("/")[2]))
    with (folder / name).open("rb") as file:
        return LOCK_HEADING in file.read(64)


def _digest(folder: Path, files: Sequence[str]) -> str:
    paths = ((name, folder / name) for name in files)
    return cache.key([(name, plain_mode(p.stat().st_mode), sha256_file(p)) for name, p in paths])
