"""Warn about packages that replace each other's files."""

from collections import defaultdict

from sifkit.formats.squashfs import Inode, InodeKind
from sifkit.segments import Tree


def overwrite_warnings(tree: Tree) -> list[str]:
    """One warning for each pair of packages in the environment whose common files differ."""
    paths = defaultdict[tuple[str, str], list[str]](list)
    for path, old, new in tree.replaced:
        first, second = tree.segment_of(old).info, tree.segment_of(new).info
        are_packages = {first.kind, second.kind} <= {"conda", "pypi"}
        # Bytecode differs only if its source does, which is counted already.
        if are_packages and "/__pycache__/" not in path and _differ(tree, old, new):
            paths[first.label, second.label].append(f"/{path}")
    return [_describe(*pair, found) for pair, found in paths.items()]


def _differ(tree: Tree, old: Inode, new: Inode) -> bool:
    if (old.kind, old.target, old.size) != (new.kind, new.target, new.size):
        return True
    return old.kind == InodeKind.FILE and any(map(bytes.__ne__, tree.read(old), tree.read(new)))


def _describe(first: str, second: str, paths: list[str]) -> str:
    files = "1 file" if len(paths) == 1 else f"{len(paths)} files"
    example = paths[0] if len(paths) == 1 else f"such as {min(paths)}"
    return (
        f"{second} overwrites {files} of {first} with other content ({example}); "
        "if they are two variants of one package, keep only one of them"
    )
