"""Explain a resolver's failure by naming the lines of the spec that caused it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcrun.shared.secrets import redact
from sifkit.core.errors import SifkitError
from sifkit.core.releases import release
from sifkit.spec.entries import conda_name, name_of
from sifkit.spec.folders import locked_from

MAX_DETAIL_LINES = 16
MAX_DETAIL_LINES_AMONG_SEVERAL = 4
UNKNOWN_NAME = re.compile(r"No candidates were found for \S+ \*|not found in the package")
MISSING = re.compile(f"{UNKNOWN_NAME.pattern}|there is no version of")
LOOSEN = "loosen or remove one of these pins, or ask for another Python"
CHECK_NAME = "check the spelling, and whether it belongs under conda or under pip"


class Conflict(SifkitError):
    """No set of packages meets the requirements."""

    def __init__(
        self,
        message: str,
        *,
        hint: str,
        detail: str = "",  # The resolver's own message.
        kind: str = "",  # "conda" or "pip".
        entries: Sequence[str] = (),  # The lines of the spec that are involved.
        parts: Sequence["Conflict"] = (),  # Set if this reports several conflicts.
    ) -> None:
        super().__init__(message, hint=hint)
        self.detail, self.kind, self.entries, self.parts = detail, kind, entries, parts


def mentions(text: str, name: str) -> bool:
    pattern = re.escape(name).replace(r"\-", "[-_.]")
    return bool(name and re.search(rf"(?<![\w.-]){pattern}(?![\w-])", text, re.IGNORECASE))


def pythons_with_wheels(detail: str) -> list[str]:
    """The Pythons for which uv says that it found wheels, newest first."""
    tags = " ".join(re.findall(r"following Python \w+ tags?: (.*)", detail))
    found = {f"3.{minor}" for minor in re.findall(r"\bcp3(\d+)", tags)}
    return sorted(found, key=release, reverse=True)


@dataclass(frozen=True)
class ConflictFormatter:
    spec: Path
    site: str
    origins: Mapping[str, str]

    def where(self, entry: str) -> str:
        return f"{self.origins.get(entry, self.spec)} asks for {redact(entry)}"

    def advice_for_a_lock(self) -> str | None:
        """What to do if the spec is another tool's lock, and a package in it no longer exists."""
        if not (source := locked_from(self.spec)):
            return None
        return (
            "update the lock with the tool that wrote it, "
            f"or give sifkit {source} instead, so that it chooses the versions"
        )

    def conflict(
        self, kind: str, detail: str, entries: Iterable[str], facts: Iterable[str] = ()
    ) -> Conflict:
        """The message starts with the `entries` that `detail` names, and then the `facts`."""
        causes = [entry for entry in entries if mentions(detail, name_of(entry))]
        return self._conflict(
            kind, detail, causes, facts, _advice(detail, self.advice_for_a_lock())
        )

    def not_found(self, entry: str, versions: Sequence[str]) -> Conflict:
        """No conda package matches `entry`. `versions` are those that its name has."""
        name = conda_name(entry)
        if versions:
            detail = (
                f"no {name} matches; the channels have versions {versions[0]} to {versions[-1]}"
            )
            return self._conflict("conda", detail, [entry], (), LOOSEN)
        detail = f"the channels have no package named {name}"
        return self._conflict("conda", detail, [entry], (), self.advice_for_a_lock() or CHECK_NAME)

    def _conflict(
        self, kind: str, detail: str, causes: list[str], facts: Iterable[str], hint: str
    ) -> Conflict:
        message = [
            f"the {kind} packages of {self.spec} cannot be resolved for {self.site}",
            *(f"  {line}" for line in (*map(self.where, causes), *facts)),
            "the resolver says:",
            *(f"  {line}" for line in _shorten(detail, MAX_DETAIL_LINES)),
        ]
        return Conflict("\n".join(message), hint=hint, detail=detail, kind=kind, entries=causes)

    def combine(self, conflicts: Sequence[Conflict]) -> Conflict:
        conflicts = [part for conflict in conflicts for part in conflict.parts or [conflict]]
        if len(conflicts) == 1:
            return conflicts[0]
        lines = [f"the packages of {self.spec} cannot be resolved for {self.site}"]
        for conflict in conflicts:
            lines += [f"  {self.where(entry)}" for entry in conflict.entries]
            lines += [f"    {s}" for s in _shorten(conflict.detail, MAX_DETAIL_LINES_AMONG_SEVERAL)]
        hints = dict.fromkeys(conflict.hint or "" for conflict in conflicts)
        return Conflict(
            "\n".join(lines),
            hint="; ".join(hints),
            kind=conflicts[0].kind,
            entries=[entry for conflict in conflicts for entry in conflict.entries],
            parts=conflicts,
        )


def _shorten(detail: str, limit: int) -> list[str]:
    lines = list(filter(str.strip, detail.splitlines()))
    return lines if len(lines) <= limit else [*lines[: limit - 1], "..."]


def _advice(detail: str, for_a_lock: str | None) -> str:
    if re.search("exclude-newer|cutoff date|has no timestamp", detail):
        return (
            "the lock's date excludes newer packages, and those whose index gives no date; "
            "choose a later --as-of, or remove the date with --upgrade, "
            "and change tool.uv.exclude-newer or exclude_newer if your spec sets it"
        )
    if for_a_lock and MISSING.search(detail):
        return for_a_lock
    if UNKNOWN_NAME.search(detail):
        return CHECK_NAME
    if needed := re.search(r"following platforms?: .*?manylinux_2_(\d+)_x86_64", detail):
        return (
            f"its wheel needs glibc 2.{needed[1]}: name a `base` that has it, or set `build.glibc` "
            "to 2.39 in a recipe that extends the site's"
        )
    if pythons := pythons_with_wheels(detail):
        return f"ask for Python {pythons[0]}, or loosen the pin that has no wheel"
    return LOOSEN
