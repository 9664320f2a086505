"""uv.lock. Only uv can read all of it, so uv exports it to a pylock.toml, which we read."""

import json
import os
import re

import tomli_w

from sifkit.core import cache, process
from sifkit.formats.text import TextFile
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known, normalize
from sifkit.spec.pip_entries import NAME
from sifkit.spec.readers import pylock_toml
from sifkit.spec.tables import Table


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    lock = Table.from_toml(source)
    roots = (found for found in lock.tables("package") if "." in found.get("source", dict).values())
    root = next(roots, Table({}, source))  # A workspace need not be a project itself.
    draft.name = root.text("name")
    extras = {*root.get("optional-dependencies", dict), *root.texts("metadata.provides-extras")}
    groups = {*root.get("dev-dependencies", dict), *lock.get("manifest.dependency-groups", dict)}
    for extra in choice.extras if draft.name else ():
        check_known("extra", extra, extras, source.at)
    for group in choice.groups:
        check_known("group", group, groups, source.at)
    exported = TextFile(source.path, _export(source, draft.name, choice))
    pylock_toml.read(draft, source, SelectedExtras(), exported)
    draft.note_groups_left_out(groups, choice, source.at)
    if draft.name and os.path.isfile(path := source.path.with_name("pyproject.toml")):
        _note_if_stale(draft, root, Table.from_toml(TextFile.load(path)))


def _export(source: TextFile, name: str, choice: SelectedExtras) -> str:
    from uv import find_uv_bin

    # uv works on a copy, so that neither the file's encoding nor the files near it matter.
    project = {"project": {"name": str(name), "version": "0"}} if name else {}
    # uv hashes the wheels in a local index folder, so the copy needs that folder's full path.
    home = json.dumps(f"{source.path.parent.absolute()}/", ensure_ascii=False).removesuffix('"')
    text = re.sub(r'registry = "(?!/|\w+://)', lambda _: f"registry = {home}", source.text)
    with cache.scratch() as folder:
        (folder / "uv.lock").write_text(text, encoding="utf-8")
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
            raise source.at.error(
                f"uv cannot export it: {reason}", hint="delete it, and run `uv lock`"
            ) from None


def _note_if_stale(draft: SpecDraft, root: Table, pyproject: Table) -> None:
    names = (re.match(NAME, entry) for entry in pyproject.texts("project.dependencies"))
    locked = {entry.text("name") for entry in root.tables("metadata.requires-dist")}
    if missing := ", ".join(sorted({normalize(name[0]) for name in names if name} - locked)):
        draft.notice(root.source.at, f"lacks {missing}, which pyproject.toml lists; run `uv lock`")
