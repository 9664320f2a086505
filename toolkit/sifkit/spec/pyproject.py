"""pyproject.toml: the standard tables, and those of uv that say where a package comes from."""

import difflib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from sifkit.spec import limits, requirements
from sifkit.spec.conda_entries import python_version
from sifkit.spec.documents import T, expect, load_toml, lookup
from sifkit.spec.draft import Choice, Draft, check_known, normalize
from sifkit.spec.pip_entries import (
    PipEntry,
    add_entry,
    file_url,
    holds_on_linux,
    parse_entry,
    parse_marker,
)
from sifkit.spec.source import Source, Text

POETRY_EXPORT = "run: poetry export --output requirements.txt (it needs poetry-plugin-export)"


def read(draft: Draft, source: Source, choice: Choice) -> None:
    project = Project(draft, source)
    project.refuse_other_tools()
    draft.name = project.name or None
    read_python(draft, source, project.get("project.requires-python", str))
    project.read_uv_settings()
    project.add_dependencies()
    for kind, names in (("extra", choice.extras), ("group", choice.groups)):
        for name in names:
            with draft.entry(source.at):
                project.add_optional(kind, name)

    if project.name and has_source(source):
        url = file_url(draft, source.path.parent)
        add_entry(draft, PipEntry(project.name, choice.extras, url=url), source.at)
    elif project.unlisted:
        raise source.at.fault(
            f"only the project's build can tell its {project.unlisted}, and its source is not here",
            hint="build from the project's folder, or from a requirements.txt",
        )
    elif project.name:
        draft.notice(
            source.at, f"took the dependencies alone: {project.name} is not a package here"
        )


def read_python(draft: Draft, source: Source, requires_python: str) -> None:
    """Take the version in a .python-version beside `source` if it is allowed, else the range."""
    text = source.find(requires_python)
    try:
        allowed = SpecifierSet(requires_python)
    except ValueError:
        raise text.at.fault(f"'{text}' is not a range of versions; write >=3.10") from None
    if allowed:
        draft.values["python"] = python_version(Text(str(allowed), text.at), pep440=True)
    if os.path.isfile(path := source.path.with_name(".python-version")):
        pinned = next(Source.load(path).lines(), "")
        if re.fullmatch(r"3\.[0-9]{1,2}(\.[0-9]{1,2})?", pinned) and pinned in allowed:
            draft.values["python"] = pinned


def has_source(source: Source) -> bool:
    """Whether a pyproject.toml describes a package whose code lies beside it."""
    document, folder = load_toml(source), source.path.parent
    if source.path.name != "pyproject.toml":
        return False
    if lookup(document, "tool.uv", dict, source).get("package") is False:
        return False
    if lookup(document, "tool.poetry", dict, source).get("package-mode") is False:
        return False
    module = normalize(lookup(document, "project.name", str, source)).replace("-", "_")
    patterns = ["setup.py", "*/__init__.py", "src/*/__init__.py"]
    found = [path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)]
    if "build-system" not in document:  # Then it may be a folder of scripts.
        return any(path.name == "setup.py" or path.parent.name.lower() == module for path in found)
    others = [
        "src",
        "python",
        "CMakeLists.txt",
        "meson.build",
        "Cargo.toml",
        module,
        f"{module}.py",
    ]
    return (
        any(path.parts[0] not in ("tests", "test", "docs") for path in found)
        or any(name and os.path.exists(folder / name) for name in others)
        or any(
            os.path.isfile(folder / f"{name}.py")
            for name in lookup(document, "tool.setuptools.py-modules", list, source)
        )
    )


def lacks_source(folder: Path, lock: Path) -> bool:
    """Whether `folder` is the project of `lock` itself, and the lock came without its code."""
    if os.path.realpath(folder) != os.path.realpath(lock.parent):
        return False
    if os.path.isfile(path := folder / "pyproject.toml"):
        return not has_source(Source.load(path))
    return not os.path.isfile(folder / "setup.py")


class Project:
    def __init__(self, draft: Draft, source: Source) -> None:
        self.draft, self.source, self.document = draft, source, load_toml(source)
        self.name = normalize(self.get("project.name", str))
        self.dynamic = self.get("project.dynamic", list)
        self.unlisted = ""  # What is known only to the build backend.
        self.sources = self.by_name("tool.uv.sources")
        self.indexes: dict[str, str] = {}
        self.added: set[tuple[str, str, str]] = set()

    def get(self, keys: str, kind: type[T], table: dict[str, Any] | None = None) -> T:
        return lookup(self.document if table is None else table, keys, kind, self.source)

    def by_name(self, keys: str) -> dict[str, Any]:
        return {normalize(name): value for name, value in self.get(keys, dict).items()}

    def listed(self, value: object, key: str, kind: type[Any] = str) -> Iterator[Any]:
        """The members of a TOML list, each of one `kind`; strings come with their line."""
        for member in expect(value, list, Text(key, self.source.at)):
            expect(member, kind, Text(f"each entry of {key}", self.source.at))
            yield self.source.find(member) if isinstance(member, str) else member

    def refuse_other_tools(self) -> None:
        at, project = self.source.at, self.get("project", dict)
        poetry = self.get("tool.poetry", dict)
        if "dependencies" not in project and "dependencies" in poetry:
            raise at.fault("lists its packages in Poetry's own tables", hint=POETRY_EXPORT)
        if self.get("tool.pixi.dependencies", dict):
            raise at.fault("lists conda packages for pixi", hint="run `pixi lock`; use pixi.lock")
        if not project and "dependency-groups" not in self.document:
            raise at.fault("has no [project] table", hint="name the file that lists the packages")
        if "dependencies" not in project:
            for key in difflib.get_close_matches("dependencies", project, n=1, cutoff=0.8):
                check_known("key", key, ["dependencies"], self.source.find_key(key))
        if poetry.keys() & {"source", "group"}:
            self.draft.notice(
                at, f"ignored Poetry's groups and sources; to keep them, {POETRY_EXPORT}"
            )

    def read_uv_settings(self) -> None:
        draft, settings = self.draft, self.get("tool.uv", dict)
        for index in self.listed(settings.get("index"), "tool.uv.index", dict):
            url = self.source.find(self.get("url", str, index))
            with draft.entry(url.at):
                if index.get("format") == "flat":
                    requirements.apply_option(draft, "--find-links", url)
                    continue
                self.indexes[self.get("name", str, index)] = requirements.index_url(url)
                if not index.get("explicit"):
                    option = "--index-url" if index.get("default") else "--extra-index-url"
                    requirements.apply_option(draft, option, url)
        if url := self.get("tool.uv.index-url", str):
            requirements.apply_option(draft, "--index-url", self.source.find(url))
        for key in ("extra-index-url", "find-links"):
            for url in self.listed(settings.get(key), f"tool.uv.{key}"):
                requirements.apply_option(draft, f"--{key}", url)
        for text in self.listed(settings.get("constraint-dependencies"), "constraint-dependencies"):
            with draft.entry(text.at):
                requirements.read_line(draft, text, constraint=True)
        if "override-dependencies" in settings:
            draft.notice(self.source.at, "ignored override-dependencies; uv.lock would keep them")

    def add_dependencies(self) -> None:
        if "dependencies" in self.dynamic:
            self.add_dynamic("dependencies", self.get("tool.setuptools.dynamic.dependencies", dict))
        self.add_all(self.get("project.dependencies", list), "dependencies")

    def add_dynamic(self, key: str, setting: dict[str, Any]) -> None:
        files = setting.get("file", [])
        if not files:
            self.unlisted = key
        for name in self.listed([files] if isinstance(files, str) else files, f"{key}.file"):
            requirements.include(self.draft, name)

    def add_optional(
        self, kind: str, name: str, marker: str = "", chain: tuple[str, ...] = ()
    ) -> None:
        """Add an extra or a group. Each may include others, and extras may do so in a circle."""
        at = self.source.at
        if kind == "group" and name in chain:
            raise at.fault(f"these groups include each other: {' -> '.join([*chain, name])}")
        if len(chain) > limits.INCLUDE_DEPTH:
            raise at.fault(
                f"{kind}s include others more than {limits.INCLUDE_DEPTH} deep, the limit"
            )
        if (kind, name, marker) in self.added:
            return
        self.added.add((kind, name, marker))
        if kind == "extra" and "optional-dependencies" in self.dynamic:
            setting = self.by_name("tool.setuptools.dynamic.optional-dependencies").get(name)
            self.add_dynamic("extras", expect(setting, dict, Text(name, at)))
            return
        table = self.by_name(
            "dependency-groups" if kind == "group" else "project.optional-dependencies"
        )
        if kind == "group" and (legacy := self.get("tool.uv.dev-dependencies", list)):
            table["dev"] = [*expect(table.get("dev"), list, Text("dev", at)), *legacy]
        check_known(kind, name, table, at)
        self.add_all(table[name], name, kind, marker, (*chain, name))

    def add_all(
        self,
        members: object,
        key: str,
        kind: str = "",
        marker: str = "",
        chain: tuple[str, ...] = (),
    ) -> None:
        for member in self.listed(members, key, object):
            with self.draft.entry(self.source.at):
                if kind == "group" and isinstance(member, dict):
                    included = normalize(self.get("include-group", str, member))
                    self.add_optional("group", included, chain=chain)
                    continue
                expect(member, str, Text(f"each entry of {key}", self.source.at))
                rooted = re.sub(r"\{root:uri\}|file:///\$\{PROJECT_ROOT\}", "file:.", member)
                entry = parse_entry(self.draft, Text(rooted, member.at).tidy())
                entry = replace(entry, marker=_both(marker, entry.marker, member))
                if entry.name and entry.name == self.name:
                    for extra in entry.extras:
                        self.add_optional("extra", extra, entry.marker, chain)
                else:
                    self.add_sourced(entry, member, {kind: key})

    def add_sourced(self, entry: PipEntry, text: Text, part: dict[str, str]) -> None:
        """Add `entry` from where tool.uv.sources says. `part` is the extra or group that has it."""
        given = self.sources.get(entry.name, [])
        for origin in self.listed([given] if isinstance(given, dict) else given, entry.name, dict):
            if any(
                part.get(kind) != normalize(self.get(kind, str, origin))
                for kind in origin.keys() & {"extra", "group"}
            ):
                continue
            if not holds_on_linux(self.get("marker", str, origin), text.at):
                continue
            if "index" in origin:
                if (index := self.get("index", str, origin)) in self.indexes:
                    self.draft.put("package_indexes", entry.name, self.indexes[index])
                break
            located = parse_entry(
                self.draft, Text(f"{entry.name} @ {self.location(entry.name, origin)}", text.at)
            )
            entry = replace(entry, versions="", url=located.url)
            add_entry(self.draft, entry, text.at, editable=origin.get("editable") is True)
            return
        add_entry(self.draft, entry, text.at)

    def location(self, name: str, origin: dict[str, Any]) -> str:
        git, url, path, subdirectory, *revisions = (
            self.get(key, str, origin)
            for key in ("git", "url", "path", "subdirectory", "rev", "tag", "branch")
        )
        if git:
            url = "@".join(filter(None, [f"git+{git.removeprefix('git+')}", *revisions]))
        if url or path:
            return (url or path) + (f"#subdirectory={subdirectory}" if subdirectory else "")
        raise self.source.at.fault(
            f"{name} is a member of a uv workspace", hint="run `uv lock`, and use uv.lock"
        )


def _both(first: str, second: str, text: Text) -> str:
    if first and second and first != second:
        return parse_marker(f"({first}) and ({second})", text.at)
    return first or second
