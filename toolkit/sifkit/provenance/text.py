"""Results as text for a terminal, and as JSON."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING

from sifkit.core.progress import human_size

if TYPE_CHECKING:
    from sifkit.provenance.diff import Change
    from sifkit.provenance.reproduce import Reproduction
    from sifkit.provenance.summary import Summary

FILES_SHOWN = 10
VERDICTS = {
    "identical": "identical: the rebuild has the same bytes",
    "repacked": "same content: every file is the same, but they are packed differently",
    "different": "different: the rebuild is not this image",
}


def as_json(**fields: object) -> str:
    return json.dumps({"version": 1, **fields}, indent=2, default=asdict)


def summary_lines(summary: "Summary") -> Iterator[str]:
    facts = {
        "name": summary.name,
        "site": summary.site,
        "python": summary.python,
        "base": summary.base or "the default base",
        "size": human_size(summary.size),
        "identity": summary.identity,
        "sha256": summary.sha256,
        "signed": summary.signed and "yes; `apptainer verify` checks by whom",
        "locked by": f"sifkit {summary.sifkit}, for layout {summary.layout}",
        "as of": summary.as_of,
    }
    rows = [(name, value) for name, value in facts.items() if value]
    yield from _table([*rows, *(("note", note) for note in summary.notes)])
    yield "\nvariables"
    for name, value in summary.variables.items():
        yield _printable(f"  {name}={shlex.quote(value)}")
    yield "\npackages, largest first"
    for line in _table(
        [
            (f"{human_size(item.size):>8}", item.name, item.version, item.kind, item.source)
            for item in sorted(summary.packages, key=lambda item: -item.size)
        ]
    ):
        yield f"  {line}"


def change_lines(changes: Sequence["Change"]) -> Iterator[str]:
    for section, group in groupby(changes, key=lambda change: change.section):
        yield section
        yield from (f"  {line}" for line in _table([_change_row(change) for change in group]))


def reproduction_lines(result: "Reproduction") -> Iterator[str]:
    but = result.signed and result.verdict == "identical"
    yield VERDICTS[result.verdict] + (", but for the original's signature" if but else "")
    rows = [("sha256", result.sha256), ("identity", result.identity)]
    rows += [("rebuilt", f"{result.rebuilt} package{'s' * (result.rebuilt != 1)}")]
    rows += [("carried over", f"{name} ({why})") for name, why in result.carried.items()]
    yield from _table(rows)
    for difference in result.differences:
        yield f"\n{difference.package}\n  likely cause: {difference.cause}"
        files = sorted(difference.files.items())
        yield from (f"  {_printable(path)} ({how})" for path, how in files[:FILES_SHOWN])
        if files[FILES_SHOWN:]:
            yield f"  and {len(files) - FILES_SHOWN:,} more, which --json lists"


def _change_row(change: "Change") -> tuple[str, str]:
    if change.old is None:
        return f"+ {change.name}", change.new or ""
    if change.new is None:
        return f"- {change.name}", change.old
    return f"~ {change.name}", f"{change.old} -> {change.new}"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield _printable("  ".join(map(str.ljust, row, widths)).rstrip())


def _printable(text: str) -> str:
    """An image may come from anyone, and a file's name need not be text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
