"""Choose the Python on which the pip packages have wheels, if the spec leaves that open."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from sifkit.core.errors import SifkitError, redact
from sifkit.core.releases import release
from sifkit.lockfile.pins import PypiPin
from sifkit.packages.fetcher import PackageFetcher
from sifkit.solver.conda import CondaSolution
from sifkit.solver.conflict import MISSING, Conflict, Unreachable, mentions, pythons_with_wheels
from sifkit.solver.environment import (
    PYTHONS,
    Environment,
    SolverInputs,
    names_one_python,
    python_of,
)
from sifkit.solver.uv import WheelPlatform
from sifkit.spec import Requirements

# A package may ask for older dependencies on an older Python. uv's message does not show that.
WITH_OLDER_DEPENDENCIES = ("3.11", "3.10", "3.9", "3.8")
# A package whose newest wheels are for an older Python than this has stopped publishing wheels.
OLDEST_MAINTAINED = (3, 9)
REMOVED_IN_3_12 = re.compile(r"ImpImporter|SafeConfigParser|No module named '(imp|distutils)'")


class PythonChooser:
    def __init__(
        self,
        inputs: SolverInputs,
        solve_conda: Callable[[str], CondaSolution],  # Takes a Python such as "3.11", or "".
        add_pip: Callable[[CondaSolution], Environment],
    ) -> None:
        self._inputs, self._solve_conda, self._add_pip = inputs, solve_conda, add_pip
        self._tried: set[str] = set()

    def solve(self, requirements: Requirements, first: Environment | None) -> Environment:
        """`first` is an earlier solution for this lock. Its Python is not chosen again."""
        if names_one_python(requirements.python) or requirements.explicit:
            return self._with_advice(self._add_pip(self._solve_conda("")))
        if first and (found := self._solve_on(first.python.rstrip("t"))):
            return _with_note_from(first.notes, self._with_advice(found))
        conda, earlier = self._solve_conda(""), self._inputs.earlier
        try:
            found = self._add_pip(conda)
        except SifkitError as error:
            return self._after_failure(python_of(conda.pins)[0], error)
        if earlier and earlier.python == found.python:
            return _with_note_from(earlier.notes, self._with_advice(found))
        return self._with_most_wheels(found)

    def _solve_on(self, python: str) -> Environment | None:
        """None if the spec's Python or its conda packages do not allow this one."""
        try:
            conda = self._solve_conda(python)
        except Conflict:
            return None
        return self._add_pip(conda)

    def _after_failure(self, python: str, error: SifkitError) -> Environment:
        """pip failed on `python`. Find a Python on which it does not, or raise the best error."""
        self._tried.add(python)
        errors = [error]
        while other := next(self._untried(_candidates_after(errors[-1])), None):
            try:
                if found := self._solve_on(other):
                    return self._with_most_wheels(found, _reason(errors[0], python))
            except SifkitError as further:
                if not (isinstance(further, Conflict) or _candidates_after(further)):
                    raise
                errors.append(further)
        # A conflict that is not about Python would remain after the others were corrected.
        conflicts = (e for e in errors if isinstance(e, Conflict))
        raise next((e for e in conflicts if not mentions(e.detail, "python")), error)

    def _with_most_wheels(self, environment: Environment, *reasons: str) -> Environment:
        """Move to another Python if fewer packages must be built from source there."""
        self._tried.add(environment.python)
        lacking = self._wheels_elsewhere(environment)
        while python := next(self._untried(_by_wheels(lacking)), None):
            try:
                other = self._solve_on(python)
            except Unreachable:
                raise
            except SifkitError:
                continue
            if other and len(remaining := self._wheels_elsewhere(other)) < len(lacking):
                reasons = (*reasons, _no_wheels(lacking, environment.python))
                environment, lacking = other, remaining
        why = ", and ".join(reasons)
        notes = [f"Python {environment.python}, because {why}"] if reasons else []
        return replace(environment, notes=(*notes, *environment.notes))

    def _with_advice(self, environment: Environment) -> Environment:
        """Keep the Python, but say if another one has wheels for what must be built here."""
        if not (lacking := self._wheels_elsewhere(environment)):
            return environment
        python = _by_wheels(lacking)[0]
        helped = [pin for pin in lacking if python in lacking[pin]]
        note = (
            f"{_no_wheels(helped, environment.python)}; to avoid a build, ask for Python {python}"
        )
        return replace(environment, notes=(*environment.notes, note))

    def _wheels_elsewhere(self, environment: Environment) -> dict[PypiPin, list[str]]:
        """The sources that have a wheel for another Python, each with those Pythons."""
        context, no_binary = self._inputs.context, self._inputs.requirements.no_binary
        if context.downloader.offline or ":all:" in no_binary:
            return {}
        pins = [p for p in environment.pypi if p.index and not (p.is_wheel or p.name in no_binary)]
        found = context.gather(partial(self._pythons_of, pin, environment.glibc) for pin in pins)
        pairs = zip(pins, found, strict=True)
        return {pin: others for pin, others in pairs if others and environment.python not in others}

    def _pythons_of(self, pin: PypiPin, glibc: str) -> list[str]:
        tags: dict[Version, set[Tag]] = {}
        for file in PackageFetcher(self._inputs.context).file_names(pin.index or "", pin.name):
            with suppress(InvalidWheelFilename):
                _, version, _, of_wheel = parse_wheel_filename(file)
                tags.setdefault(version, set()).update(of_wheel)
        if not (own := tags.get(Version(pin.version))):
            return []
        pythons = [p for p in PYTHONS if not own.isdisjoint(WheelPlatform(p, glibc).tags())]
        if Version(pin.version) == max(tags):
            return [python for python in pythons if release(python) >= OLDEST_MAINTAINED]
        return pythons

    def _untried(self, pythons: Iterable[str]) -> Iterator[str]:
        for python in pythons:
            if python not in self._tried:
                self._tried.add(python)
                yield python


def _with_note_from(notes: Iterable[str], environment: Environment) -> Environment:
    """A Python that is kept also keeps the note that says why it was chosen."""
    kept = [note for note in notes if note.startswith(f"Python {environment.python}, because")]
    return replace(environment, notes=(*kept, *environment.notes))


def _candidates_after(error: SifkitError) -> list[str]:
    """The Pythons on which this error may not occur, the most likely first."""
    if not isinstance(error, Conflict):
        return list(WITH_OLDER_DEPENDENCIES) if REMOVED_IN_3_12.search(str(error)) else []
    if mentions(error.detail, "python"):
        named = pythons_with_wheels(error.detail)
        return sorted(PYTHONS, key=lambda python: python not in named)
    return [] if MISSING.search(error.detail) else list(WITH_OLDER_DEPENDENCIES)


def _by_wheels(lacking: dict[PypiPin, list[str]]) -> list[str]:
    """The Pythons that have any of these wheels. Those with the most come first."""
    counts = {python: sum(python in found for found in lacking.values()) for python in PYTHONS}
    return sorted(filter(counts.get, PYTHONS), key=lambda python: -counts[python])


def _no_wheels(pins: Iterable[PypiPin], python: str) -> str:
    return f"there is no wheel of {', '.join(pin.label for pin in pins)} for Python {python}"


def _reason(error: SifkitError, python: str) -> str:
    entries = error.entries if isinstance(error, Conflict) else ()
    what = ", ".join(redact(entry).partition(" @ ")[0] for entry in entries) or "the pip packages"
    return f"{what} cannot be installed on Python {python}"
