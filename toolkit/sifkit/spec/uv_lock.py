"""uv.lock, which only uv can read in full: it is asked to export a pylock."""

import os
import re
from typing import Any

import tomli_w

from sifkit import cache, process
from sifkit.spec import pylock
from sifkit.spec.documents import expect, load_toml, lookup
from sifkit.spec.draft import Choice, Draft, check_known, normalize
from sifkit.spec.pip_entries import NAME
from sifkit.spec.source import Source, Text


def read(draft: Draft, source: Source, choice: Choice) -> None:
    lock = load_toml(source)
    root = _root_package(lock, source)
    draft.name = lookup(root, "name", str, source) or None
    groups = lookup(root, "dev-dependencies", dict, source) | lookup(
        lock, "manifest.dependency-groups", dict, source
    )
    extras = [
        *lookup(root, "optional-dependencies", dict, source),
        *map(str, lookup(root, "metadata.provides-extras", list, source)),
    ]
    for extra in choice.extras if root else ():
        check_known("extra", extra, set(extras), source.at)
    for group in choice.groups:
        check_known("group", group, groups, source.at)
    exported = load_toml(Source(source.path, _export(source, draft.name, choice)))
    pylock.read_document(draft, source, exported, Choice())
    if left_out := sorted(set(groups) - set(choice.groups)):
        draft.notice(source.at, f"left out these dependency groups: {', '.join(left_out)}")
    _warn_if_stale(draft, source, root)


def _root_package(lock: dict[str, Any], source: Source) -> dict[str, Any]:
    """The project itself. A workspace need not have one."""
    for member in lookup(lock, "package", list, source):
        package = expect(member, dict, Text("package", source.at))
        if "." in lookup(package, "source", dict, source).values():
            return package
    return {}


def _export(source: Source, name: str | None, choice: Choice) -> str:
    from uv import find_uv_bin

    # uv works on a copy, so that neither the file's encoding nor its surroundings matter.
    project = {"project": {"name": name, "version": "0"}} if name else {}
    with cache.scratch() as folder:
        (folder / "uv.lock").write_text(source.text, encoding="utf-8")
        (folder / "pyproject.toml").write_text(
            tomli_w.dumps({**project, "tool": {"uv": {"workspace": {}}}}), encoding="utf-8"
        )
        try:
            return process.run([
                find_uv_bin(), "export", "--format", "pylock.toml",
                "--frozen", "--offline", "--no-config", "--no-cache", "--no-default-groups",
                *([] if name else ["--all-packages"]),
                *(f"--extra={extra}" for extra in choice.extras),
                *(f"--group={group}" for group in choice.groups),
            ], cwd=folder, env={})  # fmt: skip
        except process.CommandError as error:
            reason = error.output.replace(f"{folder}/", "").removeprefix("error: ")
            raise source.at.fault(f"uv cannot export it: {reason}", hint="run `uv lock`") from None


def _warn_if_stale(draft: Draft, source: Source, root: dict[str, Any]) -> None:
    if not root or not os.path.isfile(path := source.path.with_name("pyproject.toml")):
        return
    manifest = Source.load(path)
    wanted = lookup(load_toml(manifest), "project.dependencies", list, manifest)
    locked = {
        entry.get("name")
        for entry in lookup(root, "metadata.requires-dist", list, source)
        if isinstance(entry, dict)
    }
    names = {normalize(found[0]) for entry in wanted if (found := re.match(NAME, str(entry)))}
    if missing := ", ".join(sorted(names - locked)):
        draft.notice(source.at, f"lacks {missing}, which {path.name} lists; run `uv lock`")
