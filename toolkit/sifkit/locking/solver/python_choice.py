"""Choose the Python on which the pip packages have wheels, if the spec leaves that open."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from hpcrun.shared.secrets import redact
from sifkit.core.errors import SifkitError
from sifkit.locking.solver.conda import CondaSolution
from sifkit.locking.solver.conflict import (
    MISSING,
    Conflict,
    mentions,
    pythons_with_wheels,
)
from sifkit.locking.solver.environment import (
    PYTHONS,
    Environment,
    SolverInputs,
    names_one_python,
    python_of,
)
from sifkit.locking.solver.wheel_pythons import (
    PackageRelease,
    WheelPythons,
    exact_pins,
    sources_among,
    wheel_pythons,
)
from sifkit.net.failures import TransientError
from sifkit.sources.failures import BuildError
from sifkit.spec import Requirements

# A package may ask for older dependencies on an older Python. uv's message does not show that.
WITH_OLDER_DEPENDENCIES = ("3.11", "3.10", "3.9", "3.8")
REMOVED_IN_3_12 = re.compile(
    r"ImpImporter|SafeConfigParser|No module named '(imp|distutils|numpy\.distutils)'"
)


class PythonChooser:
    def __init__(
        self,
        inputs: SolverInputs,
        glibc: str,
        solve_conda: Callable[[str], CondaSolution],  # Takes a Python such as "3.11", or "".
        add_pip: Callable[[CondaSolution], Environment],
    ) -> None:
        self._inputs, self._solve_conda, self._add_pip = inputs, solve_conda, add_pip
        self._glibc = glibc
        self._tried: set[str] = set()
        self._with_wheels: list[SifkitError] = []  # Why the Python that has the wheels failed.

    def solve(self, requirements: Requirements, first: Environment | None) -> Environment:
        """`first` is an earlier solution for this lock. Its Python is not chosen again."""
        if names_one_python(requirements.python) or requirements.explicit:
            return self._with_advice(self._add_pip(self._solve_conda("")))
        if first and (found := self._solve_on(first.python.rstrip("t"))):
            return replace(self._with_advice(found), python_reason=first.python_reason)
        conda, earlier = self._solve_conda(""), self._inputs.earlier
        if not earlier and (found := self._for_exact_pins(requirements, conda)):
            return found
        try:
            found = self._add_pip(conda)
        except SifkitError as error:
            return self._after_failure(python_of(conda.pins)[0], error)
        if earlier and earlier.python == found.python:
            return replace(self._with_advice(found), python_reason=earlier.python_reason)
        return self._with_most_wheels(found)

    def _solve_on(self, python: str) -> Environment | None:
        """None if the spec's Python or its conda packages do not allow this one."""
        try:
            conda = self._solve_conda(python)
        except Conflict:
            return None
        return self._add_pip(conda)

    def _for_exact_pins(
        self, requirements: Requirements, conda: CondaSolution
    ) -> Environment | None:
        """Solve on a Python that has wheels for more of the spec's pins than `conda`'s has.

        This comes before the first try, because uv would compile an old source only to learn its
        dependencies. That takes minutes and often fails. After an error here, the usual order of
        Pythons is tried.
        """
        usual, present = python_of(conda.pins)[0], {(p.name, p.version) for p in conda.pins}
        pins = [pin for pin in exact_pins(requirements) if (pin.name, pin.version) not in present]
        try:
            wheels = wheel_pythons(self._inputs, pins, self._glibc)
            for python in _by_wheels(wheels):
                if _count(wheels, python) <= _count(wheels, usual):
                    break
                if found := self._solve_on(python):
                    self._tried.add(usual)
                    lacking = [pin for pin in wheels if usual not in wheels[pin]]
                    return self._with_most_wheels(found, _no_wheels(lacking, usual))
        except SifkitError as error:
            self._with_wheels.append(error)
        return None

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
        conflicts = (e for e in (*errors, *self._with_wheels) if isinstance(e, Conflict))
        raise next((e for e in conflicts if not mentions(e.detail, "python")), error)

    def _with_most_wheels(self, environment: Environment, *reasons: str) -> Environment:
        """Move to another Python if fewer packages must be built from source there."""
        self._tried.add(environment.python)
        lacking = self._wheels_elsewhere(environment)
        while python := next(self._untried(_by_wheels(lacking)), None):
            try:
                other = self._solve_on(python)
            except TransientError:
                raise
            except SifkitError:
                continue
            if other and len(remaining := self._wheels_elsewhere(other)) < len(lacking):
                reasons = (*reasons, _no_wheels(lacking, environment.python))
                environment, lacking = other, remaining
        return replace(environment, python_reason=", and ".join(reasons) or None)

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

    def _wheels_elsewhere(self, environment: Environment) -> WheelPythons:
        """The sources that have a wheel for another Python, each with those Pythons."""
        wheels = wheel_pythons(self._inputs, sources_among(environment.pypi), self._glibc)
        return {pin: found for pin, found in wheels.items() if environment.python not in found}

    def _untried(self, pythons: Iterable[str]) -> Iterator[str]:
        for python in pythons:
            if python not in self._tried:
                self._tried.add(python)
                yield python


def _candidates_after(error: SifkitError) -> list[str]:
    """The Pythons on which this error may not occur, the most likely first."""
    if isinstance(error, BuildError) and REMOVED_IN_3_12.search(error.output):
        return list(WITH_OLDER_DEPENDENCIES)
    if not isinstance(error, Conflict):
        return []
    if mentions(error.detail, "python"):
        named = pythons_with_wheels(error.detail)
        return sorted(PYTHONS, key=lambda python: python not in named)
    return [] if MISSING.search(error.detail) else list(WITH_OLDER_DEPENDENCIES)


def _count(wheels: WheelPythons, python: str) -> int:
    return sum(python in found for found in wheels.values())


def _by_wheels(wheels: WheelPythons) -> list[str]:
    """The Pythons that have any of these wheels. Those with the most come first."""
    counts = {python: _count(wheels, python) for python in PYTHONS}
    return sorted(filter(counts.get, PYTHONS), key=lambda python: -counts[python])


def _no_wheels(pins: Iterable[PackageRelease], python: str) -> str:
    names = ", ".join(f"{pin.name} {pin.version}" for pin in pins)
    return f"there is no wheel of {names} for Python {python}"


def _reason(error: SifkitError, python: str) -> str:
    entries = error.entries if isinstance(error, Conflict) else ()
    what = ", ".join(redact(entry).partition(" @ ")[0] for entry in entries) or "the pip packages"
    return f"{what} cannot be installed on Python {python}"
