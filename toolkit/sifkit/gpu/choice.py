"""Give each site the builds that run on its GPUs."""

import re
from dataclasses import replace

from sifkit.gpu import frameworks
from sifkit.gpu.cuda import choose_cuda
from sifkit.gpu.frameworks import GpuResolution
from sifkit.gpu.rocm import choose_rocm
from sifkit.solver.conflict import Unfit, name_of
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements


def choose(solver: Solver, *, allow_unfit: bool) -> GpuResolution:
    requirements, gpus = solver.requirements, solver.gpus
    if requirements.gpu is False:
        return _cpu_only(solver)
    if not gpus:
        return GpuResolution(solver.solve(requirements))
    variant = frameworks.best_variant(gpus)
    for_vendor, foreign = (
        (choose_cuda, "rocm") if gpus.vendor == "nvidia" else (choose_rocm, "cuda")
    )
    try:
        choice = for_vendor(
            solver, _adapt(requirements, foreign, variant.cupy if variant else None), gpus, variant
        )
    except Unfit as error:
        if not allow_unfit:
            raise
        return GpuResolution(
            solver.solve(requirements), warnings=(f"{error}; allowed all the same",)
        )
    cupy = choice.environment.from_pypi(variant.cupy) if variant and variant.cupy else None
    notes = [f"{cupy.label}: the CuPy for this site"] if cupy else []
    warnings = [
        f"conda has only a CPU build of {pin.label} for this site; take it from pip to use the GPUs"
        for pin in frameworks.unasked_cpu_builds(choice.environment, requirements)
    ]
    return replace(choice, notes=(*choice.notes, *notes), warnings=(*choice.warnings, *warnings))


def _cpu_only(solver: Solver) -> GpuResolution:
    requirements = _adapt(solver.requirements, "cuda|rocm", None)
    environment = solver.solve(requirements)
    if environment.from_pypi("torch") and environment.holds("nvidia-cuda-runtime.*"):
        environment = solver.solve(frameworks.from_index(requirements, "cpu", solver.target.build))
    return GpuResolution(environment, notes=("CPU builds, as the spec asks",))


def _adapt(requirements: Requirements, foreign: str, cupy: str | None) -> Requirements:
    """Drop JAX's extras for a `foreign` toolkit, and replace a plain or foreign CuPy."""

    def adapt(entry: str) -> str:
        name, requirement = name_of(entry), frameworks.parse(entry)
        if not requirement or requirement.url:
            return entry
        if name == "jax":
            requirement.extras = {e for e in requirement.extras if not re.match(foreign, e)}
        elif cupy and re.fullmatch(f"cupy(-({foreign}).*)?", name):
            requirement.name = cupy
        else:
            return entry
        return str(requirement)

    return requirements.model_copy(update={"pip": tuple(map(adapt, requirements.pip))})
