"""poetry.lock, in the formats from Poetry 1.0 on."""

import re

from sifkit.formats.text import Text, TextFile
from sifkit.spec.draft import SelectedExtras, SpecDraft, normalize
from sifkit.spec.pip_entries import NAME, PipEntry, parse_marker
from sifkit.spec.pip_tables import all_of, location_of, package_tables
from sifkit.spec.readers import project_lock
from sifkit.spec.readers.locked_graph import LockedPackage
from sifkit.spec.readers.poetry_versions import pip_versions, python_marker
from sifkit.spec.tables import Table


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    lock = Table.from_toml(source)
    if "metadata" not in lock:  # It comes last.
        raise source.at.error("has no [metadata] table", hint="delete it, and run `poetry lock`")
    files = lock.by_name("metadata.files")  # Before Poetry 1.3, the hashes were listed here.
    packages = [_package(table, files) for table in lock.tables("package")]
    python = Text(pip_versions(lock.text("metadata.python-versions")), source.at)
    project_lock.read(draft, packages, python, choice)


def _package(table: Table, files: Table) -> LockedPackage:
    written = table.text("name")
    name, origin = Text(normalize(written), written.at), table.table("source")
    is_index = origin.text("type") in ("", "legacy")
    if origin.text("type") == "git":
        origin = Table({**origin.data, "git": origin.text("url")}, table.source)
    # A package that several groups need has one marker for each group.
    by_group = isinstance(table.data.get("markers"), dict)
    marker = table.text("markers.main" if by_group else "markers")
    is_optional = table.get("optional", bool) and not marker
    return LockedPackage(
        name=name,
        version=table.text("version"),
        location="" if is_index else location_of(origin),
        index=origin.text("url") if is_index else "",
        hashes=[file.text("hash") for file in (*table.tables("files"), *files.tables(name))],
        groups=["optional"] if is_optional else [*table.texts("groups"), *table.texts("category")],
        marker=marker and parse_marker(marker, name.at),
        python=python_marker(table.text("python-versions")),
        requires=_requires(table),
    )


def _requires(package: Table) -> list[PipEntry]:
    extras = package.by_name("extras")
    extra_tests: dict[str, list[str]] = {}
    for extra in extras.data:
        for found in filter(None, (re.match(NAME, line) for line in extras.texts(extra))):
            extra_tests.setdefault(normalize(found[0]), []).append(f'extra == "{extra}"')
    entries = []
    for name, table in package_tables(package.table("dependencies")):
        marker: str = table.text("markers")
        if table.get("optional", bool) and "extra" not in marker:
            marker = all_of(marker, " or ".join(extra_tests.get(normalize(name), ['extra == "-"'])))
        entry = PipEntry(
            normalize(name),
            tuple(map(normalize, table.texts("extras"))),
            pip_versions(table.text("version")),
            marker=marker and parse_marker(marker, name.at),
        )
        entries.append(entry)
    return entries
