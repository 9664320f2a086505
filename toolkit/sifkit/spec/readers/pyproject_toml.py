"""pyproject.toml: its dependencies, extras and dependency groups, and the project itself."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import replace

from sifkit.formats.text import Text, TextFile
from sifkit.spec import limits
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known, normalize
from sifkit.spec.pip_entries import add_entry, parse_entry, parse_marker
from sifkit.spec.projects import has_source, note_missing_source, read_python
from sifkit.spec.readers import requirements_txt
from sifkit.spec.readers.pyproject_uv import UvSettings
from sifkit.spec.tables import Table

POETRY_EXPORT = "run: poetry export --output requirements.txt (it needs poetry-plugin-export)"
PROJECT_ROOT = re.compile(r"\{root:uri\}|file:///\$\{PROJECT_ROOT\}")  # Hatch's and PDM's.

Chain = tuple[tuple[str, str], ...]  # The kind and name of each extra or group that led here.


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    document = Table.from_toml(source)
    _refuse_other_tools(draft, document)
    name = document.text("project.name")
    draft.name = normalize(name)
    read_python(draft, document.text("project.requires-python"))

    complete = add_dependencies(draft, document, choice)
    if name and has_source(document):
        itself = parse_entry(draft, Text(f"{name} @ file:.", name.at))
        itself = replace(itself, extras=choice.extras)
        add_entry(draft, itself, name.at)
        if complete:
            draft.expanded.add(str(itself))
    elif not complete and "project" in document:
        raise source.at.error(
            "its dependencies are known only once it is built, and its source is not here",
            hint="build from the project's folder, or from a requirements.txt",
        )
    elif name:
        note_missing_source(draft, name)


def add_dependencies(draft: SpecDraft, document: Table, choice: SelectedExtras) -> bool:
    """Add the packages that the file lists. False if the build backend may know of more."""
    if "project" not in document and not choice.groups and choice.extras:
        return False
    lists = Dependencies(draft, document)
    lists.add_required()
    for kind, names in (("extra", choice.extras), ("group", choice.groups)):
        for chosen in names:
            with draft.entry(document.source.at):
                lists.add_optional(kind, chosen)
    return "project" in document and not lists.incomplete


def _refuse_other_tools(draft: SpecDraft, document: Table) -> None:
    at = document.source.at
    project, poetry = document.table("project"), document.table("tool.poetry")
    if "dependencies" not in project and "dependencies" in poetry:
        raise at.error("lists its packages in Poetry's own tables", hint=POETRY_EXPORT)
    if document.get("tool.pixi.dependencies", dict):
        raise at.error("lists conda packages for pixi", hint="run `pixi lock`; use pixi.lock")
    if "project" not in document and "dependency-groups" not in document:
        raise at.error("has no [project] table", hint="name the file that lists the packages")
    if "dependencies" not in project:
        for key in difflib.get_close_matches("dependencies", project.data, n=1, cutoff=0.8):
            check_known("key", key, ["dependencies"], document.source.find(key).at)
    if "source" in poetry or "group" in poetry:
        draft.notice(at, f"ignored Poetry's groups and sources; to keep them, {POETRY_EXPORT}")


class Dependencies:
    """The project's lists of packages, which may include one another."""

    def __init__(self, draft: SpecDraft, document: Table) -> None:
        self.draft, self.document, self.at = draft, document, document.source.at
        self.name = normalize(document.text("project.name"))
        self.uv = UvSettings(draft, document.table("tool.uv"))
        self.dynamic = set(document.texts("project.dynamic"))
        self.optional = {
            "extra": document.by_name("project.optional-dependencies"),
            "group": document.by_name("dependency-groups"),
        }
        if "dev-dependencies" in document.table("tool.uv"):  # uv's older name for this group.
            self.optional["group"].data.setdefault("dev", [])
        self.added: set[tuple[str, str, str]] = set()
        self.incomplete = False  # Some list is known only to the build backend.

    def add_required(self) -> None:
        if "dependencies" in self.dynamic:
            self._add_dynamic(self.document.table("tool.setuptools.dynamic.dependencies"))
        self._add_all(self.document.texts("project.dependencies"), "", ())

    def add_optional(self, kind: str, name: str, marker: str = "", chain: Chain = ()) -> None:
        if kind == "group" and (kind, name) in chain:
            names = " -> ".join([*(link for _, link in chain), name])
            raise self.at.error(f"these groups include each other: {names}")
        if len(chain) > limits.INCLUDE_DEPTH:
            raise self.at.error(limits.INCLUDES_TOO_DEEP)
        if (kind, name, marker) in self.added:
            return
        self.added.add((kind, name, marker))
        if kind == "extra" and "optional-dependencies" in self.dynamic:
            listed = self.document.by_name("tool.setuptools.dynamic.optional-dependencies")
            self._add_dynamic(listed.table(name))
            return
        check_known(kind, name, self.optional[kind].data, self.at)
        chain = (*chain, (kind, name))
        for member in self.optional[kind].members(name):
            if kind == "group" and isinstance(member.data[name], dict):
                included = normalize(member.text(f"{name}.include-group"))
                self.add_optional(kind, included, chain=chain)
            else:
                self._add_all([member.text(name)], marker, chain)
        if (kind, name) == ("group", "dev"):
            self._add_all(self.document.texts("tool.uv.dev-dependencies"), marker, chain)

    def _add_dynamic(self, setting: Table) -> None:
        self.incomplete |= "file" not in setting
        self.draft.read_each(setting.texts("file"), requirements_txt.include)

    def _add_all(self, texts: Iterable[Text], marker: str, chain: Chain) -> None:
        for text in texts:
            with self.draft.entry(text.at):
                rooted = Text(PROJECT_ROOT.sub("file:.", text), text.at)
                entry = parse_entry(self.draft, rooted.as_entry())
                if marker and marker != entry.marker:
                    both = f"({marker}) and ({entry.marker})" if entry.marker else marker
                    entry = replace(entry, marker=parse_marker(both, text.at))
                if entry.name and entry.name == self.name:
                    for extra in entry.extras:
                        self.add_optional("extra", extra, entry.marker, chain)
                else:
                    self.uv.add(entry, text.at, chain[-1] if chain else None)
