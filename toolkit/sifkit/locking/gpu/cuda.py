"""Choose builds for NVIDIA's GPUs."""

import re
from contextlib import suppress

from sifkit.checking.gpu.drivers import driver_accepts, newest_cuda
from sifkit.lockfile.pins import PypiPin
from sifkit.locking.gpu import advice, pytorch
from sifkit.locking.gpu.catalogue import Variant, best_variant, catalogue, torch_builds
from sifkit.locking.gpu.conda_frameworks import unwanted_cpu_builds
from sifkit.locking.gpu.requirement_edits import add_conda, add_constraints, add_packages
from sifkit.locking.gpu.resolution import Adjustment, GpuResolution, Unfit, held_back
from sifkit.locking.solver.conflict import Conflict, mentions
from sifkit.locking.solver.environment import Environment
from sifkit.locking.solver.solver import Solver
from sifkit.net.failures import TransientError
from sifkit.sites.gpu import Gpus
from sifkit.spec import Requirements
from sifkit.spec.entries import name_of

# The packages whose version is that of CUDA itself.
PARTS_OF_CUDA = re.compile(r"nvidia-(cuda-(runtime|nvrtc|cupti)|cublas|nvjitlink)")


def choose_cuda(
    solver: Solver, requirements: Requirements, gpus: Gpus, variant: Variant | None
) -> GpuResolution:
    newest = environment = solver.solve(requirements)
    notes = []
    if for_cpu := unwanted_cpu_builds(environment, requirements):
        # The solver prefers the newest version, even if its only build is for the CPU.
        with_cuda = add_conda(requirements, *(f"{pin.name} * cuda*" for pin in for_cpu))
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
        limited = add_constraints(requirements, *map(_exclusion, unfit))
        try:
            result = _fit_torch(solver, limited, gpus, solver.solve_with_wheels(limited))
        except Conflict as conflict:
            raise _driver_error(solver, requirements, unfit, gpus, conflict.detail) from None
        if remaining := _too_new(result.environment, gpus):
            raise _driver_error(solver, requirements, unfit | remaining, gpus, "")
        notes.append(f"no package that needs CUDA {max(unfit.values())}, which is too new")
    notes += result.notes + held_back(solver.inputs, newest, result.environment)
    return GpuResolution(result.environment, notes, result.warnings)


def conda_cuda_limit(gpus: Gpus | None) -> tuple[str, ...]:
    """The conda entries that keep optional CUDA plugins within what the site can run."""
    variant = best_variant(gpus) if gpus and gpus.vendor == "nvidia" else None
    return (f"cuda-version <{int(variant.version) + 1}",) if variant else ()


def fit_cuda_plugins(
    gpus: Gpus | None, requirements: Requirements, environment: Environment
) -> Adjustment | None:
    """Some conda packages state their CUDA only as a limit on `cuda-version`, so install that."""
    names = {pin.name for pin in environment.conda}
    plugins, limit = sorted(names & set(catalogue().cuda_plugins)), conda_cuda_limit(gpus)
    if not (plugins and limit) or "cuda-version" in names or requirements.explicit:
        return None
    note = f"{', '.join(plugins)} built for a CUDA that the site can run ({limit[0]})"
    return Adjustment(add_conda(requirements, *limit), note)


def _fit_torch(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> GpuResolution:
    """Prefer a torch that runs on all of the site's GPUs, then one that runs on some of them."""
    site, build = solver.inputs.formatter.site, pytorch.build_of(environment)
    if not build:
        warnings = _old_torch_warnings(solver, requirements, gpus, environment)
        return GpuResolution(environment, warnings=warnings)
    if not build.unsupported(gpus):
        return GpuResolution(environment, [f"{_label(environment)} fits {site}'s driver and GPUs"])
    why = f"{_label(environment)} {pytorch.why_unfit(build, gpus, site)}"
    for_some = [other for other in torch_builds() if other.runs_on_any(gpus)]
    for_all = [other for other in for_some if not other.unsupported(gpus)]
    if not pytorch.user_chose_torch(solver, environment):
        try:
            better = pytorch.search_torch(solver, requirements, for_all)
        except TransientError as error:
            edit = advice.torch_edit(solver, requirements, [b for b in for_all if b.on_pypi])
            hint = advice.alternatives(error.hint, edit)
            raise TransientError(f"{why}, so {error}", hint=hint) from None
        if not better and not build.runs_on_any(gpus):
            better = pytorch.search_torch(solver, requirements, for_some)
        if better:
            return GpuResolution(better, [f"{_label(better)}, because {why}"])
    if not build.runs_on_any(gpus):
        raise advice.torch_error(solver, requirements, environment, why, for_all or for_some, gpus)
    return GpuResolution(environment, warnings=[why])


def _old_torch_warnings(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> list[str]:
    """This is not an error, because earlier releases of sifkit locked such specs."""
    build = pytorch.old_build_of(environment)
    if not (build and build.unsupported(gpus)):
        return []
    site = solver.inputs.formatter.site
    why = f"{_label(environment)} {pytorch.why_unfit(build, gpus, site)}"
    if build.runs_on_any(gpus):
        return [why]
    fitting = [other for other in torch_builds() if other.on_pypi and not other.unsupported(gpus)]
    edit = advice.torch_edit(solver, requirements, fitting) or "use a newer Python and torch"
    return [f"{why}; {advice.alternatives(edit, advice.USE_CPUS)}"]


def _label(environment: Environment) -> str:
    pin, build = environment.from_pypi("torch"), pytorch.build_of(environment)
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
    if PARTS_OF_CUDA.fullmatch(pin.name):  # Its releases below 9 only reserved the name.
        return f"{pin.name}>=9,<{_cuda_of(pin)}"
    return f"{pin.name}<0"


def _driver_error(
    solver: Solver, requirements: Requirements, unfit: dict[PypiPin, str], gpus: Gpus, detail: str
) -> Unfit:
    formatter, entries = solver.inputs.formatter, solver.inputs.requirements.pip
    labels, needed = ", ".join(pin.label for pin in unfit), max(unfit.values())
    why = f"{formatter.site}'s driver {gpus.driver} is too old for CUDA {needed}, which these need"
    names = {pin.name for pin in unfit}
    causes = [e for e in entries if name_of(e) in names or mentions(detail, name_of(e))]

    def for_older_cuda(loose: Requirements) -> Requirements:
        """Change names and extras too, as in cupy-cuda13x, jax[cuda13] and nvidia-cublas."""
        older = newest_cuda(gpus.driver or "")[0]

        def rename(entry: str) -> str:
            if (name := name_of(entry)) in names and name.startswith("nvidia-"):
                return re.sub(r"(-cu\d+)?$", f"-cu{older}", name, count=1)
            return re.sub(rf"\b(cu|cuda){needed}", rf"\g<1>{older}", entry)

        pip = [entry if "@" in entry else rename(entry) for entry in loose.pip]
        return add_constraints(
            loose.model_copy(update={"pip": tuple(pip)}), *map(_exclusion, unfit)
        )

    edit = advice.working_edit(solver, requirements, [*map(name_of, causes)], for_older_cuda)
    return Unfit(
        "; ".join([f"{why}: {labels}", *map(formatter.where, causes)]),
        hint=advice.alternatives(edit, advice.newer_driver(gpus, needed), advice.ALLOW_UNFIT),
    )
