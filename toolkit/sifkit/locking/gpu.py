"""Give each site the builds that run on its GPUs."""

import re
from dataclasses import replace

from sifkit.errors import SifkitError
from sifkit.locking import frameworks
from sifkit.locking.conflict import Conflict, name_of
from sifkit.locking.cuda import choose_cuda
from sifkit.locking.environment import Solver
from sifkit.locking.frameworks import Choice, Variant
from sifkit.locking.rocm import choose_rocm
from sifkit.spec import Wishes


def choose(solver: Solver) -> Choice:
    wishes, gpus = solver.wishes, solver.gpus
    if wishes.gpu is False:
        return _cpu_only(solver)
    if not gpus:
        return Choice(solver.solve(wishes))
    variant = frameworks.best_variant(gpus)
    adapted = _adapt(wishes, variant) if variant else wishes
    try:
        choice = (choose_cuda if gpus.vendor == "nvidia" else choose_rocm)(
            solver, adapted, gpus, variant
        )
    except SifkitError as error:
        if not wishes.allow_unfit:
            raise
        return Choice(solver.solve(wishes), warnings=(f"{error}; taken as it is: allow_unfit",))
    if variant and variant.cupy and (cupy := choice.environment.from_pypi(variant.cupy)):
        return replace(choice, notes=(*choice.notes, f"{cupy.label}: the CuPy for this site"))
    return choice


def _cpu_only(solver: Solver) -> Choice:
    environment = solver.solve(solver.wishes)
    if environment.from_pypi("torch") and environment.holds("nvidia-"):
        try:
            environment = solver.solve(
                frameworks.from_index(solver.wishes, "cpu", solver.target.build)
            )
        except Conflict as error:
            raise SifkitError(
                f"no CPU build of this torch was found: {error}", hint=error.hint
            ) from None
    return Choice(environment, notes=("CPU builds, as the spec asks",))


def _adapt(wishes: Wishes, variant: Variant) -> Wishes:
    """Turn `cupy`, and a JAX or CuPy for another vendor's GPUs, into this site's."""
    foreign = re.compile("cuda" if variant.toolkit == "rocm" else "rocm")

    def adapt(entry: str) -> str:
        name, requirement = name_of(entry), frameworks.parse(entry)
        if not requirement or requirement.url:
            return entry
        if name == "jax":
            requirement.extras = {extra for extra in requirement.extras if not foreign.match(extra)}
        elif variant.cupy and (name == "cupy" or (name[:5] == "cupy-" and foreign.match(name, 5))):
            requirement.name = variant.cupy
        else:
            return entry
        return str(requirement)

    return wishes.model_copy(update={"pip": tuple(map(adapt, wishes.pip))})
