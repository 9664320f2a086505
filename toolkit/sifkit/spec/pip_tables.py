"""A pip package that is written as a table, as Poetry, pixi, Pipenv, PDM and uv do."""

from dataclasses import replace

from sifkit.formats.text import Text
from sifkit.spec.draft import SpecDraft, normalize
from sifkit.spec.pip_entries import PipEntry, parse_entry, parse_marker
from sifkit.spec.tables import Table

# The tools' names for a git revision, the most exact first.
REVISION_KEYS = ("resolved_reference", "revision", "rev", "ref", "tag", "branch", "reference")


def package_tables(packages: Table) -> list[tuple[Text, Table]]:
    """Each name and its table. A plain version becomes a table, and a list gives several."""
    return [
        (packages.source.find(name), Table(_as_table(item), packages.source))
        for name, value in packages.data.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def _as_table(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {"version": value}


def location_of(table: Table) -> str:
    """The URL or path of a package that does not come from an index, or else an empty string."""
    location: str = table.text("url") or table.text("path") or table.text("file")
    if git := table.text("git").removeprefix("git+"):
        if git.startswith("git@"):
            git = f"ssh://{git.replace(':', '/', 1)}"
        revisions = [*filter(None, map(table.text, REVISION_KEYS))]
        location = "@".join([f"git+{git}", *revisions[:1]])
    subdirectory = location and table.text("subdirectory")
    return f"{location}#subdirectory={subdirectory}" if subdirectory else location


def table_entry(
    draft: SpecDraft, name: Text, table: Table, versions: str, marker: str = ""
) -> PipEntry:
    """`versions` and `marker` are in pip's form. The table gives the extras and the location."""
    location = location_of(table)
    if not location and versions.strip() == "*":
        versions = ""
    written = f"{name} @ {location}" if location else f"{name} {versions}"
    return replace(
        parse_entry(draft, Text(written, name.at).as_entry()),
        extras=tuple(map(normalize, table.texts("extras"))),
        marker=marker and parse_marker(marker, name.at),
    )


def all_of(*markers: str) -> str:
    """A marker that holds if all of these do. Empty ones are left out."""
    given = [*filter(None, markers)]
    return " and ".join(f"({marker})" for marker in given) if given[1:] else "".join(given)
