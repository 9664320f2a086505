"""Decide how each package without a wheel is built, and lock the tools for that."""

from typing import NamedTuple

from sifkit.gpu.choose_torch import GpuResolution
from sifkit.lockfile.pins import CondaPin
from sifkit.lockfile.sources import SourceBuild
from sifkit.sites.gpu import Gpus
from sifkit.solver.solver import Solver


class SourcePlans(NamedTuple):
    choice: GpuResolution
    toolchain: tuple[CondaPin, ...] = ()
    builds: tuple[SourceBuild, ...] = ()


def plan_sources(solver: Solver, choice: GpuResolution, gpus: Gpus | None) -> SourcePlans:
    environment = choice.environment
    if all(pin.is_wheel for pin in environment.pypi):
        return SourcePlans(choice)
    return SourcePlans(
        choice, solver.conda.toolchain(environment.conda, environment.python, environment.glibc)
    )
