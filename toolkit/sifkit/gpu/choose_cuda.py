"""Choose builds for NVIDIA's GPUs."""

import re
from contextlib import suppress

from sifkit.gpu import choose_torch
from sifkit.gpu.catalogue import Variant, torch_builds
from sifkit.gpu.choose_torch import GpuResolution, Unfit
from sifkit.gpu.drivers import driver_accepts, newest_cuda
from sifkit.gpu.requirement_edits import add_constraints, add_packages
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.sites.gpu import Gpus
from sifkit.solver.conflict import Conflict, Unreachable, mentions, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements

CONDA_FRAMEWORKS = ("pytorch", "jaxlib", "tensorflow")
# The packages whose version is that of CUDA itself.
PARTS_OF_CUDA = re.compile(r"nvidia-(cuda-(runtime|nvrtc|cupti)|cublas|nvjitlink)")


def choose_cuda(
    solver: Solver, requirements: Requirements, gpus: Gpus, variant: Variant | None
) -> GpuResolution:
    environment, notes = solver.solve(requirements), []
    if for_cpu := conda_cpu_builds(environment, requirements):
        # The solver prefers the newest version, even if its only build is for the CPU.
        specs = (*requirements.conda, *(f"{pin.name} * cuda*" for pin in for_cpu))
        with_cuda = requirements.model_copy(update={"conda": specs})
        with suppress(Conflict):
            environment, requirements = solver.solve(with_cuda), with_cuda
    jax = environment.from_pypi("jax")
    if variant and jax and not environment.has_package("jax-cuda.*"):
        requirements = add_packages(requirements, f"jax[{variant.jax_extra}]")
        environment = solver.solve(requirements)
        notes.append(f"{jax.label} with CUDA {variant.version}, the newest that fits")
    result = _fit_torch(solver, requirements, gpus, environment)
    if unfit := _too_new(result.environment, gpus):
        # The package that needs these, such as xgboost, may have an older release that does not.
        requirements = add_constraints(requirements, *map(_exclusion, unfit))
        try:
            result = _fit_torch(solver, requirements, gpus, solver.solve(requirements))
        except Conflict as conflict:
            raise _driver_error(solver, unfit, gpus, conflict.detail) from None
        if remaining := _too_new(result.environment, gpus):
            raise _driver_error(solver, remaining, gpus, "")
        notes.append(f"older releases of the packages that would need CUDA {max(unfit.values())}")
    return GpuResolution(result.environment, notes + result.notes, result.warnings)


def conda_cpu_builds(environment: Environment, requirements: Requirements) -> list[CondaPin]:
    """The conda frameworks that got a CPU build, although the spec did not ask for one."""
    if requirements.explicit or any("cpu" in spec for spec in requirements.conda):
        return []
    return [p for p in environment.conda if p.name in CONDA_FRAMEWORKS and p.build[:3] == "cpu"]


def _fit_torch(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> GpuResolution:
    """Prefer a torch that runs on all of the site's GPUs, then one that runs on some of them."""
    site, build = solver.inputs.formatter.site, choose_torch.build_of(environment)
    if not build:
        return GpuResolution(environment)
    if not build.unsupported(gpus):
        return GpuResolution(environment, [f"{_label(environment)} fits {site}'s driver and GPUs"])
    why = f"{_label(environment)} {choose_torch.why_unfit(build, gpus, site)}"
    for_some = [other for other in torch_builds() if other.runs_on_any(gpus)]
    for_all = [other for other in for_some if not other.unsupported(gpus)]
    if not choose_torch.user_chose_torch(environment):
        try:
            better = choose_torch.search_torch(solver, requirements, for_all)
        except Unreachable as error:
            raise Unreachable(f"{why}, so {error}", hint=error.hint) from None
        if not better and not build.runs_on_any(gpus):
            better = choose_torch.search_torch(solver, requirements, for_some)
        if better:
            return GpuResolution(better, [f"{_label(better)}, because {why}"])
    if not build.runs_on_any(gpus):
        raise choose_torch.torch_error(solver, why, for_all or for_some, gpus)
    return GpuResolution(environment, warnings=[why])


def _label(environment: Environment) -> str:
    pin, build = environment.from_pypi("torch"), choose_torch.build_of(environment)
    if pin and build and "+" not in pin.version:
        return f"PyPI's {pin.label} (CUDA {build.version})"
    return pin.label if pin else "torch"


def _too_new(environment: Environment, gpus: Gpus) -> dict[PypiPin, str]:
    """The packages that the driver cannot run, each with the CUDA that it needs."""
    needs = {pin: cuda for pin in environment.pypi if (cuda := _cuda_of(pin))}
    return {pin: cuda for pin, cuda in needs.items() if not driver_accepts(gpus, cuda)}


def _cuda_of(pin: PypiPin) -> str | None:
    """The major version of CUDA that a package's name or version shows."""
    if match := re.search(r"-cu(?:da)?(1[0-9])(?:x|-|$)", pin.name):
        return match[1]
    return pin.version.partition(".")[0] if PARTS_OF_CUDA.fullmatch(pin.name) else None


def _exclusion(pin: PypiPin) -> str:
    """A constraint that allows only an older CUDA, or no version if the name fixes the CUDA."""
    return f"{pin.name}<{_cuda_of(pin) if PARTS_OF_CUDA.fullmatch(pin.name) else 0}"


def _driver_error(solver: Solver, unfit: dict[PypiPin, str], gpus: Gpus, detail: str) -> Unfit:
    formatter, entries = solver.inputs.formatter, solver.inputs.requirements.pip
    labels, cuda = ", ".join(pin.label for pin in unfit), newest_cuda(gpus.driver or "")[0]
    why = (
        f"{formatter.site}'s driver {gpus.driver} is too old for "
        f"CUDA {max(unfit.values())}, which these need: {labels}"
    )
    causes = [entry for entry in entries if mentions(f"{labels} {detail}", name_of(entry))]
    return Unfit(
        "; ".join([why, *map(formatter.where, causes)]),
        hint=f"ask for older releases, or their CUDA {cuda} builds (-cu{cuda}, cuda{cuda}); "
        "or state a newer `driver` in sifkit.yaml, if the site has one; or set `allow_unfit: true`",
    )
