"""Translate Poetry's version ranges, such as ^1.2 and ~1.2, to pip's."""

import re

from sifkit.spec.pip_tables import all_of
from sifkit.spec.tables import Table

CLAUSE = re.compile(r"(\^|~=?|[<>!]=|[<>]|={1,3})?\s*+([^\s,<>=!^~]++)|[^\s,]")


def pip_versions(written: str) -> str:
    """pip has no `||`, so alternatives give the one range that spans them all."""
    first, *others = _alternatives(written)
    if not others:
        return ",".join(first)
    lower = [_bound(clause, ">=") for clause in first if clause.startswith((">", "==", "~="))]
    upper = [_bound(clause, "<=") for clause in others[-1] if clause.startswith(("<", "=="))]
    return ",".join([*lower, *upper])


def marker_of(table: Table) -> str:
    """The keys `markers`, `python` and `platform` of a dependency, as one marker."""
    platform = table.text("platform")
    return all_of(
        table.text("markers"),
        python_marker(table.text("python")),
        f'sys_platform == "{platform}"' if platform not in ("", "*") else "",
    )


def python_marker(written: str) -> str:
    markers = [" and ".join(map(_python_test, clauses)) for clauses in _alternatives(written)]
    return " or ".join(markers) if all(markers) else ""


def _python_test(clause: str) -> str:
    version = clause.lstrip("<>=!~")
    variable = "python_version" if version.count(".") < 2 else "python_full_version"
    return f'{variable} {clause.removesuffix(version)} "{version}"'


def _alternatives(written: str) -> list[list[str]]:
    return [
        [clause for found in CLAUSE.finditer(part) for clause in _clauses(found)]
        for part in re.split(r"\|\|?", written)
    ]


def _clauses(found: re.Match[str]) -> list[str]:
    if not found[2]:
        return [found[0]]  # Not a range. The parser of the whole entry will say so.
    operator, version = found[1] or "=", re.sub(r"(\.[xX*])+$", ".*", found[2])
    if version == "*":
        return []
    if operator in ("=", "==", "!="):
        return [f"{'!=' if operator == '!=' else '=='}{version}"]
    version = version.removesuffix(".*")
    release = re.match(r"v?([0-9]{1,18}(?:\.[0-9]{1,18}){0,2})", version)
    if operator not in ("^", "~") or not release:
        return [f"{operator}{version}"]
    numbers = release[1].split(".")
    # ^ holds the first number that is not zero. ~ holds the first two.
    not_zero = (place for place, number in enumerate(numbers, 1) if int(number))
    held = numbers[: next(not_zero, len(numbers)) if operator == "^" else 2]
    return [f">={version}", f"<{'.'.join([*held[:-1], str(int(held[-1]) + 1)])}"]


def _bound(clause: str, operator: str) -> str:
    """The lower or upper end of `==1.2`, `==1.2.*` or `~=1.2`. Other clauses stay."""
    if clause[0] in "<>":
        return clause
    if operator == "<=" and (series := re.fullmatch(r"==(.*?)([0-9]{1,18})\.\*", clause)):
        return f"<{series[1]}{int(series[2]) + 1}"
    return operator + clause.lstrip("=~").removesuffix(".*")
