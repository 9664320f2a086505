"""Give each site the builds that run on its GPUs."""

import re
from dataclasses import replace

from sifkit.gpu import frameworks
from sifkit.gpu.cuda import choose_cuda
from sifkit.gpu.frameworks import Choice
from sifkit.gpu.rocm import choose_rocm
from sifkit.solver.conflict import Unfit, name_of
from sifkit.solver.solver import Solver
from sifkit.spec import Wishes


def choose(solver: Solver, *, allow_unfit: bool) -> Choice:
    wishes, gpus = solver.wishes, solver.gpus
    if wishes.gpu is False:
        return _cpu_only(solver)
    if not gpus:
        return Choice(solver.solve(wishes))
    variant = frameworks.best_variant(gpus)
    for_vendor, foreign = (
        (choose_cuda, "rocm") if gpus.vendor == "nvidia" else (choose_rocm, "cuda")
    )
    try:
        choice = for_vendor(
            solver, _adapt(wishes, foreign, variant.cupy if variant else None), gpus, variant
        )
    except Unfit as error:
        if not allow_unfit:
            raise
        return Choice(solver.solve(wishes), warnings=(f"{error}; allowed all the same",))
    cupy = choice.environment.from_pypi(variant.cupy) if variant and variant.cupy else None
    notes = [f"{cupy.label}: the CuPy for this site"] if cupy else []
    warnings = [
        f"conda has only a CPU build of {pin.label} for this site; take it from pip to use the GPUs"
        for pin in frameworks.unasked_cpu_builds(choice.environment, wishes)
    ]
    return replace(choice, notes=(*choice.notes, *notes), warnings=(*choice.warnings, *warnings))


def _cpu_only(solver: Solver) -> Choice:
    wishes = _adapt(solver.wishes, "cuda|rocm", None)
    environment = solver.solve(wishes)
    if environment.from_pypi("torch") and environment.holds("nvidia-cuda-runtime.*"):
        environment = solver.solve(frameworks.from_index(wishes, "cpu", solver.target.build))
    return Choice(environment, notes=("CPU builds, as the spec asks",))


def _adapt(wishes: Wishes, foreign: str, cupy: str | None) -> Wishes:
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

    return wishes.model_copy(update={"pip": tuple(map(adapt, wishes.pip))})
