"""Explain a resolver's failure by naming the lines of the spec that caused it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sifkit.core.errors import SifkitError, redact

MAX_DETAIL_LINES = 16


class Conflict(SifkitError):
    """No set of packages meets the requirements. `detail` is the resolver's own message."""

    def __init__(self, message: str, *, hint: str, detail: str = "") -> None:
        super().__init__(message, hint=hint)
        self.detail = detail


class Unreachable(SifkitError):
    """An index did not answer."""


def name_of(entry: str) -> str:
    """The normalised package name in a conda or pip entry."""
    name = re.match(r"[\w.-]*", entry.rpartition("::")[2].strip())
    return canonicalize_name(name[0] if name else "")


def parse_requirement(entry: str) -> Requirement | None:
    try:
        return Requirement(entry)
    except InvalidRequirement:
        return None


def mentions(text: str, name: str) -> bool:
    pattern = re.escape(name).replace(r"\-", "[-_.]")
    return bool(name and re.search(rf"(?<![\w.-]){pattern}(?![\w-])", text, re.IGNORECASE))


@dataclass(frozen=True)
class ConflictFormatter:
    spec: object
    site: str
    origins: Mapping[str, str]

    def where(self, entry: str) -> str:
        return f"{self.origins.get(entry, self.spec)} asks for {redact(entry)}"

    def conflict(
        self, kind: str, detail: str, entries: Iterable[str], facts: Iterable[str] = ()
    ) -> Conflict:
        """The message starts with the `entries` that `detail` names, and then the `facts`."""
        causes = [entry for entry in entries if mentions(detail, name_of(entry))]
        lines = detail.strip().splitlines()
        if len(lines) > MAX_DETAIL_LINES:
            lines[MAX_DETAIL_LINES - 1 :] = ["..."]
        message = [
            f"the {kind} packages of {self.spec} cannot be resolved for {self.site}",
            *(f"  {line}" for line in (*map(self.where, causes), *facts)),
            "the resolver says:",
            *(f"  {line}" for line in lines),
        ]
        return Conflict("\n".join(message), hint=_advice(detail), detail=detail)


def _advice(detail: str) -> str:
    if re.search(r"No candidates were found for \S+ \*|not found in the package", detail):
        return "check the spelling, and whether it belongs under conda or under pip"
    if re.search("exclude-newer|cutoff date|has no timestamp", detail):
        return (
            "the lock's date excludes newer packages, and those whose index gives no date; "
            "choose a later --as-of, or remove the date with --upgrade"
        )
    return "loosen or remove one of these pins, or ask for another Python"
