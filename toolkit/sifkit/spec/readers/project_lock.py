"""What poetry.lock and pdm.lock share: each is read together with its pyproject.toml."""

import os
from collections.abc import Collection, Sequence

from sifkit.formats.text import SourceLocation, Text, TextFile
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known
from sifkit.spec.pip_entries import (
    PYTHON_MINORS,
    add_entry,
    add_pin,
    file_location,
    holds_for,
    holds_on_linux,
    parse_entry,
)
from sifkit.spec.projects import read_python
from sifkit.spec.readers import pyproject_toml
from sifkit.spec.readers.locked_graph import LockedGraph, LockedPackage
from sifkit.spec.readers.poetry_versions import python_marker
from sifkit.spec.readers.pyproject_poetry import PoetryTables, uses_poetry_tables
from sifkit.spec.tables import Table

MAIN_GROUPS = ("main", "default")  # Poetry's name, and PDM's.


def read(
    draft: SpecDraft, packages: Sequence[LockedPackage], python: Text, choice: SelectedExtras
) -> Table | None:
    """`python` is the range that the lock is for. Returns the pyproject.toml, if there is one."""
    graph, at = LockedGraph(packages, choice.extras), python.at
    if not os.path.isfile(path := at.path.with_name("pyproject.toml")):
        read_python(draft, python)
        groups = {group for package in packages for group in package.groups}
        for chosen in (*choice.extras, *choice.groups):
            check_known("group", chosen, groups, at)
        graph.add_to(draft, graph.roots((*MAIN_GROUPS, *choice.extras, *choice.groups)), ())
        return None

    document, project = Table.from_toml(TextFile.load(path)), SpecDraft(draft.shared)
    pyproject_toml.read_project(project, document, choice)
    draft.name = project.name
    draft.values.update({key: project.values[key] for key in project.values.keys() & {"python"}})
    roots, unlocked = [], set()
    # The paths in `project` are already relative to the spec's folder.
    in_spec_folder = SourceLocation(draft.shared.folder / path.name)
    for written in project.values.get("pip", ()):
        entry = parse_entry(draft, Text(written, in_spec_folder))
        if entry.url == file_location(draft.relative(path.parent)):
            add_pin(draft, entry, document.source.at)
        elif graph.has(entry):
            roots.append(entry)
        elif holds_on_linux(entry.marker, at) and _applies_within(entry.marker, python):
            draft.notice(at, f"is out of date: it lacks {entry}, so sifkit chooses its version")
            add_entry(draft, entry, document.source.at)
            unlocked.add(entry.name)
    graph.add_to(draft, roots, unlocked)
    if unlocked:
        _copy_indexes(draft, project, document, unlocked)
    return document


def _applies_within(marker: str, python_range: str) -> bool:
    """A lock rightly lacks a dependency that only Pythons outside its range need."""
    in_range = [minor for minor in PYTHON_MINORS if holds_for(python_marker(python_range), minor)]
    return not in_range or any(holds_for(marker, minor) for minor in in_range)


def _copy_indexes(
    draft: SpecDraft, project: SpecDraft, document: Table, unlocked: Collection[str]
) -> None:
    """Look for packages that the lock lacks where the project says, since they may be private."""
    if not uses_poetry_tables(document):  # They can still give a standard dependency its source.
        PoetryTables(project, document.table("tool.poetry"), ()).add_required()
    for name, url in project.values.get("package_indexes", {}).items():
        if name in unlocked:
            draft.put("package_indexes", name, url)
    if "index_url" in project.values:
        draft.values.setdefault("index_url", project.values["index_url"])
    for url in project.values.get("extra_index_urls", ()):
        draft.add("extra_index_urls", url)
