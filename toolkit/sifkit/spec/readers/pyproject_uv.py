"""The [tool.uv] tables of a pyproject.toml that say where packages come from."""

from dataclasses import replace
from datetime import UTC, datetime, time
from functools import partial

from sifkit.formats.text import SourceLocation, Text
from sifkit.spec.draft import SpecDraft, normalize
from sifkit.spec.pip_entries import PipEntry, add_entry, holds_on_linux, parse_entry
from sifkit.spec.pip_tables import location_of
from sifkit.spec.readers.requirements_txt import apply_option, index_url, read_line
from sifkit.spec.tables import Table


class UvSettings:
    def __init__(self, draft: SpecDraft, settings: Table) -> None:
        self.draft, self.sources = draft, settings.by_name("sources")
        self.indexes: dict[str, str] = {}
        for index in settings.tables("index"):
            with draft.entry(settings.source.at):
                self._add_index(index)
        for key in ("index-url", "extra-index-url", "find-links"):
            for url in settings.texts(key):
                apply_option(draft, f"--{key}", url)
        draft.read_each(
            settings.texts("constraint-dependencies"), partial(read_line, constraint=True)
        )
        if "exclude-newer" in settings:
            _read_date(draft, settings)

    def _add_index(self, index: Table) -> None:
        url = index.text("url")
        if index.text("format") == "flat":
            apply_option(self.draft, "--find-links", url)
            return
        self.indexes[index.text("name")] = index_url(url)
        if not index.get("explicit", bool):
            option = "--index-url" if index.get("default", bool) else "--extra-index-url"
            apply_option(self.draft, option, url)

    def add(self, entry: PipEntry, at: SourceLocation, part: tuple[str, str] | None) -> None:
        """Add `entry` from its source. `part` is the extra or group that lists it, if any."""
        origins = self.sources.tables(entry.name)
        origin = next((origin for origin in origins if _applies(origin, at, part)), None)
        if origin is None or "index" in origin:
            if origin and (index := self.indexes.get(origin.text("index"))):
                self.draft.put("package_indexes", entry.name, index)
            add_entry(self.draft, entry, at)
        else:
            located = Text(f"{entry.name} @ {_location(entry.name, origin, at)}", at)
            entry = replace(entry, versions="", url=parse_entry(self.draft, located).url)
            add_entry(self.draft, entry, at, editable=origin.get("editable", bool))


def _read_date(draft: SpecDraft, settings: Table) -> None:
    """As in uv, a date without a time includes that day. Its end is taken in UTC."""
    written = str(settings.data["exclude-newer"])
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:  # uv also takes a duration, such as "7 days".
        at = settings.source.find("exclude-newer").at
        draft.notice(at, "ignored tool.uv.exclude-newer, which is not a date; use --as-of instead")
        return
    if not moment.tzinfo:
        moment = datetime.combine(moment, time.max, UTC)
    draft.shared.pip_before = moment


def _applies(origin: Table, at: SourceLocation, part: tuple[str, str] | None) -> bool:
    limits = [(kind, normalize(origin.text(kind))) for kind in ("extra", "group") if kind in origin]
    return limits in ([], [part]) and holds_on_linux(origin.text("marker"), at)


def _location(name: str, origin: Table, at: SourceLocation) -> str:
    if not (location := location_of(origin)):
        raise at.error(f"{name} is a member of a uv workspace", hint="run `uv lock`; use uv.lock")
    return location
