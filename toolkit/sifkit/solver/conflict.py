"""Put a resolver's complaint in the user's terms."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from sifkit.core.errors import SifkitError, redact

MAX_DETAIL_LINES = 16


class Conflict(SifkitError):
    """No set of packages meets the wishes. `detail` is the resolver's own account."""

    def __init__(self, message: str, *, hint: str, detail: str = "") -> None:
        super().__init__(message, hint=hint)
        self.detail = detail


class Unfit(SifkitError):
    """What the spec asks for cannot run on the site's GPUs."""


class Unreachable(SifkitError):
    """An index did not answer."""


def name_of(entry: str) -> str:
    """The normal form of the package name in a conda or pip entry."""
    name = re.match(r"[\w.-]*", entry.rpartition("::")[2].strip())
    return canonicalize_name(name[0] if name else "")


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
        """Lead with the user's own lines that `detail` speaks of, and with other `facts`."""
        blamed = [entry for entry in entries if mentions(detail, name_of(entry))]
        lines = detail.strip().splitlines()
        if len(lines) > MAX_DETAIL_LINES:
            lines[MAX_DETAIL_LINES - 1 :] = ["..."]
        return Conflict(
            "\n".join(
                [
                    f"the {kind} packages of {self.spec} cannot be resolved for {self.site}",
                    *(f"  {line}" for line in (*map(self.where, blamed), *facts)),
                    "the resolver says:",
                    *(f"  {line}" for line in lines),
                ]
            ),
            hint=_advice(detail),
            detail=detail,
        )


def _advice(detail: str) -> str:
    if re.search(r"No candidates were found for \S+ \*|not found in the package", detail):
        return "check the spelling, and that it is listed under the right one of conda and pip"
    if re.search("exclude-newer|cutoff date|has no timestamp", detail):
        return (
            "the lock's date hides later packages, and those whose index gives no date; "
            "choose a later --as-of, or drop the date with --upgrade"
        )
    return "loosen or remove one of these pins, or ask for another Python"
