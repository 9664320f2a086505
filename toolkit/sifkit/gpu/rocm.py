"""Builds for AMD's GPUs, on the site's own images where it has any."""

from sifkit.gpu import frameworks, torch
from sifkit.gpu.frameworks import Choice, Variant
from sifkit.sites.compatibility import release
from sifkit.sites.gpu import Gpus, VendorImage
from sifkit.solver.conflict import Conflict, Unfit, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Wishes
from sifkit.spec.model import Base

CONDA_TORCH = ("pytorch", "pytorch-gpu", "pytorch-cpu")


def choose_rocm(solver: Solver, wishes: Wishes, gpus: Gpus, variant: Variant | None) -> Choice:
    _refuse_conda_torch(solver, [name_of(spec) for spec in wishes.conda])
    environment = solver.solve(wishes)
    _refuse_conda_torch(solver, [pin.name for pin in environment.conda])
    has_torch, jax = environment.from_pypi("torch"), environment.from_pypi("jax")
    if not (has_torch or jax or environment.holds("cupy-rocm.*")):
        return Choice(environment)
    images = () if wishes.base else solver.target.build.images
    if has_torch and not jax and not torch.user_chose(environment, wishes):
        for image in images:
            if kept := _on_image(solver, wishes, image):
                note = f"{image.with_torch}, whose torch {image.torch} is wired to the network"
                return Choice(kept, (note,))

    notes, own_python = [], not wishes.base
    if jax and variant and not environment.holds("jax-rocm.*"):
        wishes = _with_jax_plugins(solver, wishes, variant, jax.version)
        notes.append(f"JAX with its plugins for ROCm {variant.version}")
    wishes, rocm = (
        _with_rocm_torch(solver, wishes, gpus, environment) if has_torch else (wishes, "")
    )
    if images:
        image = _nearest(images, rocm or (variant.version if variant else ""))
        wishes = wishes.model_copy(update={"base": Base(image=image.without_torch)})
        notes.append(f"{image.without_torch}, which supplies ROCm {image.rocm}")
    environment = solver.solve(wishes, own_python=own_python)
    if not (upstream := environment.from_pypi("torch")):
        return Choice(environment, tuple(notes))
    notes.append(f"upstream {upstream.label}, since no image of the site's suits the spec")
    if not images:
        return Choice(environment, tuple(notes))
    offers = ", ".join(f"torch=={image.torch} with Python {image.python}" for image in images)
    warning = (
        "upstream torch brings its own RCCL, so multi-node jobs may be slow even with the "
        f"image's preloaded; for full speed take all Python packages from pip, and {offers}"
    )
    return Choice(environment, tuple(notes), (warning,), solver.target.build.preload)


def _refuse_conda_torch(solver: Solver, names: list[str]) -> None:
    if any(name in CONDA_TORCH for name in names):
        named = [spec for spec in solver.wishes.conda if "torch" in name_of(spec)]
        lines = "; ".join(map(solver.explainer.where, named)) or "a conda package needs it"
        images = solver.target.build.images
        raise Unfit(
            f"conda's pytorch has no ROCm build, so it cannot use {solver.explainer.site}'s GPUs; "
            + lines,
            hint="take it from pip instead, with these lines under `dependencies`:\n"
            f"  - pip:\n      - torch{f'=={images[0].torch}' if images else ''}",
        )


def _on_image(solver: Solver, wishes: Wishes, image: VendorImage) -> Environment | None:
    """Build on the image's torch, if the spec can live with it. It is pulled only if so."""
    if not frameworks.pins_on("torch", wishes).contains(image.torch):
        return None
    if not any(solver.python_allows(wishes.python, f"{image.python}.{n}") for n in range(30)):
        return None
    if solver.conda.without_python(wishes, solver.target.build.glibc) is None:
        return None
    wishes = frameworks.without_frozen_cuda(wishes)
    try:
        trial = frameworks.adding(wishes, constraints=[f"torch=={image.torch}"])
        solver.solve(trial.model_copy(update={"python": image.python}))
        kept = solver.solve(wishes.model_copy(update={"base": Base(image=image.with_torch)}))
    except Conflict:
        return None
    return None if kept.from_pypi("torch") else kept


def _with_jax_plugins(solver: Solver, wishes: Wishes, variant: Variant, version: str) -> Wishes:
    """The plugins must have JAX's own version, and may lag behind it."""
    plugin, pins = variant.jax_plugins[0], frameworks.pins_on("jax", wishes)
    wishes = wishes.model_copy(update={"no_deps": False})
    asked = frameworks.adding(wishes, pip=[f"{plugin}<={version}"])
    found = solver.solve(asked).from_pypi(plugin)
    common = ".".join(map(str, release(found.version)[:3])) if found else version
    if not pins.contains(common):
        raise Unfit(
            f"JAX {version} has no plugin for ROCm {variant.version}", hint=f"ask for jax=={common}"
        )
    exact = [f"{name}~={common}.0" for name in ("jax", "jaxlib", *variant.jax_plugins)]
    return frameworks.adding(wishes, pip=exact)


def _with_rocm_torch(
    solver: Solver, wishes: Wishes, gpus: Gpus, environment: Environment
) -> tuple[Wishes, str]:
    """Wishes that give a ROCm torch, and the version of ROCm that it is for."""
    site, build = solver.explainer.site, torch.build_of(environment)
    fitting = [other for other in frameworks.torch_builds() if not other.faults(gpus).hopeless]
    if torch.user_chose(environment, wishes):
        if build and build.faults(gpus).hopeless:
            why = f"torch {build.release}+{build.index} {torch.describe_faults(build, gpus, site)}"
            raise torch.refusal(solver, wishes, why, fitting)
        return wishes, build.toolkit[1] if build else ""
    found = torch.search(solver, wishes, fitting)
    if not (found and (build := torch.build_of(found))):
        why = f"no ROCm build of torch that {site} can run meets the spec"
        raise torch.refusal(solver, wishes, why, fitting)
    wishes = frameworks.only_releases(wishes, [build.release])
    return frameworks.from_index(wishes, build.index, solver.target.build), build.toolkit[1]


def _nearest(images: tuple[VendorImage, ...], rocm: str) -> VendorImage:
    """The image with this ROCm release, or else with its major version, or else the best."""
    wanted = release(rocm)
    return max(images, key=lambda i: [release(i.rocm)[:n] == wanted[:n] for n in (2, 1)])
