"""Give each site the builds that run on its GPUs."""

from sifkit.gpu.catalogue import best_variant
from sifkit.gpu.choose_cuda import choose_cuda, conda_cpu_builds
from sifkit.gpu.choose_rocm import choose_rocm
from sifkit.gpu.choose_torch import GpuResolution, Unfit
from sifkit.gpu.requirement_edits import remove_toolkit, use_torch_index
from sifkit.sites.gpu import Gpus
from sifkit.solver.solver import Solver


def choose_builds(solver: Solver, gpus: Gpus | None, *, allow_unfit: bool) -> GpuResolution:
    requirements = solver.inputs.requirements
    if requirements.gpu is False:
        return _choose_cpu(solver)
    if not gpus:
        return GpuResolution(solver.solve(requirements))
    variant = best_variant(gpus)
    cupy = variant.cupy if variant else None
    try:
        if gpus.vendor == "nvidia":
            result = choose_cuda(solver, remove_toolkit(requirements, "rocm", cupy), gpus, variant)
        else:
            result = choose_rocm(solver, remove_toolkit(requirements, "cuda", cupy), gpus, variant)
    except Unfit as error:
        if not (allow_unfit or requirements.allow_unfit):
            raise
        return GpuResolution(solver.solve(requirements), warnings=[f"{error}; allowed anyway"])
    if cupy and (pin := result.environment.from_pypi(cupy)):
        result.notes.append(f"{pin.label}: the CuPy for this site")
    result.warnings += [
        f"conda has only a CPU build of {pin.label} for this site; take it from pip to use the GPUs"
        for pin in conda_cpu_builds(result.environment, requirements)
    ]
    return result


def _choose_cpu(solver: Solver) -> GpuResolution:
    requirements = remove_toolkit(solver.inputs.requirements, "cuda|rocm", None)
    environment = solver.solve(requirements)
    if environment.from_pypi("torch") and environment.has_package("nvidia-cuda-runtime.*"):
        environment = solver.solve(use_torch_index(requirements, "cpu", solver.inputs.build))
    return GpuResolution(environment, ["CPU builds, as the spec asks"])
