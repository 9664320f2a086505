"""Builds for NVIDIA's GPUs."""

import re
from contextlib import suppress

from sifkit.gpu import frameworks, torch
from sifkit.gpu.frameworks import GpuResolution, Variant
from sifkit.lockfile.pins import PypiPin
from sifkit.sites.compatibility import newest_cuda, serves_cuda
from sifkit.sites.gpu import Gpus
from sifkit.solver.conflict import Conflict, Unfit, Unreachable, mentions, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements


def choose_cuda(
    solver: Solver, requirements: Requirements, gpus: Gpus, variant: Variant | None
) -> GpuResolution:
    environment, notes = solver.solve(requirements), []
    if for_cpu := frameworks.unasked_cpu_builds(environment, requirements):
        # The solver prefers the newest version, even if its only build is for the CPU.
        specs = (*requirements.conda, *(f"{pin.name} * cuda*" for pin in for_cpu))
        with suppress(Conflict):
            environment = solver.solve(
                with_cuda := requirements.model_copy(update={"conda": specs})
            )
            requirements = with_cuda
    if variant and (jax := environment.from_pypi("jax")) and not environment.holds("jax-cuda.*"):
        requirements = frameworks.adding(requirements, pip=[f"jax[{variant.jax_extra}]"])
        environment = solver.solve(
            requirements := requirements.model_copy(update={"no_deps": False})
        )
        notes.append(f"{jax.label} with CUDA {variant.version}, the newest that fits")
    choice = _fit_torch(solver, requirements, gpus, environment)
    if unfit := _too_new(choice.environment, gpus):
        # Whatever brought them in, such as xgboost, may have an older release that does without.
        ruled_out = [
            f"{p.name}<{p.version.partition('.')[0] if _is_part_of_cuda(p) else 0}" for p in unfit
        ]
        requirements = frameworks.adding(requirements, constraints=ruled_out)
        try:
            choice = _fit_torch(solver, requirements, gpus, solver.solve(requirements))
        except Conflict as conflict:
            raise _refusal(solver, unfit, gpus, conflict.detail) from None
        if remaining := _too_new(choice.environment, gpus):
            raise _refusal(solver, remaining, gpus, "")
        notes.append(f"older releases of what would need CUDA {max(unfit.values())}")
    return GpuResolution(choice.environment, (*notes, *choice.notes), choice.warnings)


def _fit_torch(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> GpuResolution:
    site, build, first = solver.formatter.site, torch.build_of(environment), environment
    if not build:
        return GpuResolution(environment)
    found = build.faults(gpus)
    if not (found.driver or found.lacking):
        return GpuResolution(environment, (f"{_label(environment)} fits {site}'s driver and GPUs",))
    why = f"{_label(environment)} {torch.describe_faults(build, gpus, site)}"
    rated = [(other, other.faults(gpus)) for other in frameworks.torch_builds()]
    partial = [other for other, faults in rated if not faults.unusable]
    whole = [other for other, faults in rated if not (faults.driver or faults.lacking)]
    better = None
    if not torch.user_chose(environment, requirements):
        try:
            better = torch.search(solver, requirements, whole)
        except Unreachable as error:
            raise Unreachable(f"{why}, so {error}", hint=error.hint) from None
        better = better or (torch.search(solver, requirements, partial) if found.unusable else None)
    if better:
        return GpuResolution(better, (f"{_label(better)}, because {why}",))
    if found.unusable:
        raise torch.refusal(solver, requirements, why, whole or partial)
    return GpuResolution(first, warnings=(why,))


def _label(environment: Environment) -> str:
    pin, build = environment.from_pypi("torch"), torch.build_of(environment)
    if pin and build and "+" not in pin.version:
        return f"PyPI's {pin.label} (CUDA {build.toolkit[1]})"
    return pin.label if pin else "torch"


def _too_new(environment: Environment, gpus: Gpus) -> dict[PypiPin, str]:
    """The packages that the driver cannot run, each with the CUDA that it needs."""
    needs = {pin: cuda for pin in environment.pypi if (cuda := _cuda_of(pin))}
    return {
        p: cuda for p, cuda in needs.items() if gpus.driver and not serves_cuda(gpus.driver, cuda)
    }


def _refusal(solver: Solver, unfit: dict[PypiPin, str], gpus: Gpus, detail: str) -> Unfit:
    labels, served = ", ".join(pin.label for pin in unfit), newest_cuda(gpus.driver or "")[0]
    why = (
        f"{solver.formatter.site}'s driver {gpus.driver} is too old for "
        f"CUDA {max(unfit.values())}, which these need: {labels}"
    )
    blamed = [e for e in solver.requirements.pip if mentions(f"{labels} {detail}", name_of(e))]
    return Unfit(
        "; ".join([why, *map(solver.formatter.where, blamed)]),
        hint=f"ask for older releases, or their CUDA {served} builds (-cu{served}, cuda{served}); "
        "or state a newer `driver` in sifkit.yaml, if the site has one; or set `allow_unfit: true`",
    )


def _cuda_of(pin: PypiPin) -> str | None:
    """The major version of CUDA that a package's name or version announces."""
    if match := re.search(r"-cu(?:da)?(1[0-9])(?:x|-|$)", pin.name):
        return match[1]
    return pin.version.partition(".")[0] if _is_part_of_cuda(pin) else None


def _is_part_of_cuda(pin: PypiPin) -> bool:
    """Whether the package's version is CUDA's own."""
    return bool(re.fullmatch(r"nvidia-(cuda-(runtime|nvrtc|cupti)|cublas|nvjitlink)", pin.name))
