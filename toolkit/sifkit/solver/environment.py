"""What a solver is given, and what it finds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from sifkit import bases
from sifkit.context import BuildContext
from sifkit.lockfile.base import BasePin
from sifkit.lockfile.model import Lock, Target
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.sites.gpu import Gpus
from sifkit.solver.conflict import ConflictFormatter
from sifkit.spec import Requirements


@dataclass(frozen=True)
class SolverInputs:
    target: Target
    requirements: Requirements  # As the user wrote them; solvers are given variations on them.
    earlier: Lock | None
    before: datetime | None
    context: BuildContext
    formatter: ConflictFormatter
    upgrade: bool

    @property
    def gpus(self) -> Gpus | None:
        """The GPUs to build for, with the driver that the spec says they have."""
        gpus = None if self.requirements.gpu is False else self.target.gpus
        if gpus and gpus.vendor == "nvidia" and self.requirements.driver:
            return gpus.model_copy(update={"driver": self.requirements.driver})
        return gpus

    def is_unchanged(self, *keys: str) -> bool:
        """Whether the earlier lock was made for this target, and these of the same wishes."""
        if not self.earlier or self.earlier.target != self.target:
            return False
        old = self.earlier.requirements
        return all(getattr(old, key) == getattr(self.requirements, key) for key in keys)


@dataclass(frozen=True)
class Environment:
    python: str
    conda: tuple[CondaPin, ...]
    pypi: tuple[PypiPin, ...]
    interpreter: tuple[CondaPin, ...] = ()
    base: BasePin | None = None
    survey: bases.BaseContents | None = None

    def from_pypi(self, name: str) -> PypiPin | None:
        return next((pin for pin in self.pypi if pin.name == name), None)

    def holds(self, pattern: str) -> bool:
        """Whether the name of any package, the base's too if its Python is used, is `pattern`."""
        inherited = self.survey.distributions if self.survey and self.interpreter else ()
        names = (pin.name for pins in (self.conda, self.pypi, inherited) for pin in pins)
        return any(re.fullmatch(pattern, name) for name in names)


def has_python(pins: Iterable[CondaPin]) -> bool:
    return any(pin.name == "python" for pin in pins)


def python_of(pins: Iterable[CondaPin]) -> tuple[str, str]:
    """The name of Python's folder in lib/, less "python", and its whole version."""
    python = next(pin for pin in pins if pin.name == "python")
    minor = ".".join(python.version.split(".")[:2])
    return minor + (
        "t" if python.build.endswith(f"cp{minor.replace('.', '')}t") else ""
    ), python.version
