"""Builds for AMD's GPUs, on the site's own images where it has any."""

from sifkit.gpu import frameworks, torch
from sifkit.gpu.frameworks import GpuResolution, Variant
from sifkit.sites.compatibility import release
from sifkit.sites.gpu import Gpus, VendorImage
from sifkit.solver.conflict import Conflict, Unfit, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements
from sifkit.spec.model import Base

CONDA_TORCH = ("pytorch", "pytorch-gpu", "pytorch-cpu")


def choose_rocm(
    solver: Solver, requirements: Requirements, gpus: Gpus, variant: Variant | None
) -> GpuResolution:
    _refuse_conda_torch(solver, [name_of(spec) for spec in requirements.conda])
    environment = solver.solve(requirements)
    _refuse_conda_torch(solver, [pin.name for pin in environment.conda])
    has_torch, jax = environment.from_pypi("torch"), environment.from_pypi("jax")
    if not (has_torch or jax or environment.holds("cupy-rocm.*")):
        return GpuResolution(environment)
    images = () if requirements.base else solver.target.build.images
    if has_torch and not jax and not torch.user_chose(environment, requirements):
        for image in images:
            if kept := _on_image(solver, requirements, image):
                note = f"{image.with_torch}, whose torch {image.torch} is wired to the network"
                return GpuResolution(kept, (note,))

    notes, own_python = [], not requirements.base
    if jax and variant and not environment.holds("jax-rocm.*"):
        requirements = _with_jax_plugins(solver, requirements, variant, jax.version)
        notes.append(f"JAX with its plugins for ROCm {variant.version}")
    requirements, rocm = (
        _with_rocm_torch(solver, requirements, gpus, environment)
        if has_torch
        else (requirements, "")
    )
    if images:
        image = _nearest(images, rocm or (variant.version if variant else ""))
        requirements = requirements.model_copy(update={"base": Base(image=image.without_torch)})
        notes.append(f"{image.without_torch}, which supplies ROCm {image.rocm}")
    environment = solver.solve(requirements, own_python=own_python)
    if not (upstream := environment.from_pypi("torch")):
        return GpuResolution(environment, tuple(notes))
    notes.append(f"upstream {upstream.label}, since no image of the site's suits the spec")
    if not images:
        return GpuResolution(environment, tuple(notes))
    offers = ", ".join(f"torch=={image.torch} with Python {image.python}" for image in images)
    warning = (
        "upstream torch brings its own RCCL, so multi-node jobs may be slow even with the "
        f"image's preloaded; for full speed take all Python packages from pip, and {offers}"
    )
    return GpuResolution(environment, tuple(notes), (warning,), solver.target.build.preload)


def _refuse_conda_torch(solver: Solver, names: list[str]) -> None:
    if any(name in CONDA_TORCH for name in names):
        named = [spec for spec in solver.requirements.conda if "torch" in name_of(spec)]
        lines = "; ".join(map(solver.formatter.where, named)) or "a conda package needs it"
        images = solver.target.build.images
        raise Unfit(
            f"conda's pytorch has no ROCm build, so it cannot use {solver.formatter.site}'s GPUs; "
            + lines,
            hint="take it from pip instead, with these lines under `dependencies`:\n"
            f"  - pip:\n      - torch{f'=={images[0].torch}' if images else ''}",
        )


def _on_image(solver: Solver, requirements: Requirements, image: VendorImage) -> Environment | None:
    """Build on the image's torch, if the spec can live with it. It is pulled only if so."""
    if not frameworks.pins_on("torch", requirements).contains(image.torch):
        return None
    if not any(solver.python_allows(requirements.python, f"{image.python}.{n}") for n in range(30)):
        return None
    if solver.conda.without_python(requirements, solver.target.build.glibc) is None:
        return None
    requirements = frameworks.without_frozen_cuda(requirements)
    try:
        trial = frameworks.adding(requirements, constraints=[f"torch=={image.torch}"])
        solver.solve(trial.model_copy(update={"python": image.python}))
        kept = solver.solve(requirements.model_copy(update={"base": Base(image=image.with_torch)}))
    except Conflict:
        return None
    return None if kept.from_pypi("torch") else kept


def _with_jax_plugins(
    solver: Solver, requirements: Requirements, variant: Variant, version: str
) -> Requirements:
    """The plugins must have JAX's own version, and may lag behind it."""
    plugin, pins = variant.jax_plugins[0], frameworks.pins_on("jax", requirements)
    requirements = requirements.model_copy(update={"no_deps": False})
    asked = frameworks.adding(requirements, pip=[f"{plugin}<={version}"])
    found = solver.solve(asked).from_pypi(plugin)
    common = ".".join(map(str, release(found.version)[:3])) if found else version
    if not pins.contains(common):
        raise Unfit(
            f"JAX {version} has no plugin for ROCm {variant.version}", hint=f"ask for jax=={common}"
        )
    exact = [f"{name}~={common}.0" for name in ("jax", "jaxlib", *variant.jax_plugins)]
    return frameworks.adding(requirements, pip=exact)


def _with_rocm_torch(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> tuple[Requirements, str]:
    """Wishes that give a ROCm torch, and the version of ROCm that it is for."""
    site, build = solver.formatter.site, torch.build_of(environment)
    fitting = [other for other in frameworks.torch_builds() if not other.faults(gpus).unusable]
    if torch.user_chose(environment, requirements):
        if build and build.faults(gpus).unusable:
            why = f"torch {build.release}+{build.index} {torch.describe_faults(build, gpus, site)}"
            raise torch.refusal(solver, requirements, why, fitting)
        return requirements, build.toolkit[1] if build else ""
    found = torch.search(solver, requirements, fitting)
    if not (found and (build := torch.build_of(found))):
        why = f"no ROCm build of torch that {site} can run meets the spec"
        raise torch.refusal(solver, requirements, why, fitting)
    requirements = frameworks.only_releases(requirements, [build.release])
    return frameworks.from_index(requirements, build.index, solver.target.build), build.toolkit[1]


def _nearest(images: tuple[VendorImage, ...], rocm: str) -> VendorImage:
    """The image with this ROCm release, or else with its major version, or else the best."""
    wanted = release(rocm)
    return max(images, key=lambda i: [release(i.rocm)[:n] == wanted[:n] for n in (2, 1)])
