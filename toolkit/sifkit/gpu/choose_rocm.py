"""Choose builds for AMD's GPUs. If the site has its own images, build on one of them."""

from collections.abc import Iterable

from sifkit.core.releases import release
from sifkit.gpu import choose_torch
from sifkit.gpu import requirement_edits as edits
from sifkit.gpu.catalogue import Variant, torch_builds
from sifkit.gpu.choose_torch import GpuResolution, Unfit
from sifkit.sites.gpu import Gpus, VendorImage
from sifkit.solver.conflict import Conflict, name_of
from sifkit.solver.environment import Environment, SolverInputs
from sifkit.solver.solver import Solver, python_matches
from sifkit.spec import Requirements
from sifkit.spec.model import Base

CONDA_TORCH = ("pytorch", "pytorch-gpu", "pytorch-cpu")


def choose_rocm(
    solver: Solver, requirements: Requirements, gpus: Gpus, variant: Variant | None
) -> GpuResolution:
    _refuse_conda_torch(solver.inputs, map(name_of, requirements.conda))
    environment = solver.solve(requirements)
    _refuse_conda_torch(solver.inputs, (pin.name for pin in environment.conda))
    torch, jax = environment.from_pypi("torch"), environment.from_pypi("jax")
    if not (torch or jax or environment.has_package("cupy-rocm.*")):
        return GpuResolution(environment)
    images = () if requirements.base else solver.inputs.build.images
    if torch and not jax and not choose_torch.user_chose_torch(environment):
        for image in images:
            if on_image := _with_torch_of(image, solver, requirements):
                note = f"{image.with_torch}, whose torch {image.torch} uses the site's fast network"
                return GpuResolution(on_image, [note])

    notes, own_python, rocm = [], not requirements.base, ""
    if jax and variant and not environment.has_package("jax-rocm.*"):
        requirements = _with_jax_plugins(solver, requirements, variant, jax.version)
        notes.append(f"JAX with its plugins for ROCm {variant.version}")
    if torch:
        requirements, rocm = _with_rocm_torch(solver, requirements, gpus, environment)
    if images:
        image = _nearest(images, rocm or (variant.version if variant else ""))
        requirements = requirements.model_copy(update={"base": Base(image=image.without_torch)})
        notes.append(f"{image.without_torch}, which supplies ROCm {image.rocm}")
    environment = solver.solve(requirements, own_python=own_python)
    if upstream := environment.from_pypi("torch"):
        notes.append(f"upstream {upstream.label}, because no site image has a torch for this spec")
    if not (upstream and images):
        return GpuResolution(environment, notes)
    offers = " or ".join(f"torch=={image.torch} with Python {image.python}" for image in images)
    warning = (
        "upstream torch brings its own RCCL, so multi-node jobs may be slow, although the image's "
        f"RCCL is preloaded; for full speed take all Python packages from pip, and use {offers}"
    )
    return GpuResolution(environment, notes, [warning], solver.inputs.build.preload)


def _refuse_conda_torch(inputs: SolverInputs, names: Iterable[str]) -> None:
    if any(name in CONDA_TORCH for name in names):
        named = [spec for spec in inputs.requirements.conda if "torch" in name_of(spec)]
        lines = "; ".join(map(inputs.formatter.where, named)) or "a conda package needs it"
        site, images = inputs.formatter.site, inputs.build.images
        raise Unfit(
            f"conda's pytorch has no ROCm build, so it cannot use {site}'s GPUs; {lines}",
            hint="take it from pip instead, with these lines under `dependencies`:\n"
            f"  - pip:\n      - torch{f'=={images[0].torch}' if images else ''}",
        )


def _with_torch_of(
    image: VendorImage, solver: Solver, requirements: Requirements
) -> Environment | None:
    """Use the image's torch if the spec allows it. A trial without the image saves a download."""
    if image.torch not in edits.allowed_versions("torch", requirements):
        return None
    if not any(python_matches(requirements.python, f"{image.python}.{n}") for n in range(30)):
        return None
    if solver.conda.without_python(requirements, solver.inputs.build.glibc) is None:
        return None
    requirements = edits.remove_frozen_cuda(requirements)
    try:
        trial = edits.add_constraints(requirements, f"torch=={image.torch}")
        solver.solve(trial.model_copy(update={"python": image.python}))
        found = solver.solve(requirements.model_copy(update={"base": Base(image=image.with_torch)}))
    except Conflict:
        return None
    return None if found.from_pypi("torch") else found


def _with_jax_plugins(
    solver: Solver, requirements: Requirements, variant: Variant, version: str
) -> Requirements:
    """JAX and its plugins must have the same version, and the newest JAX may have no plugins."""
    plugin = variant.jax_plugins[0]
    found = solver.solve(edits.add_packages(requirements, f"{plugin}<={version}")).from_pypi(plugin)
    common = ".".join(map(str, release(found.version)[:3])) if found else version
    if common not in edits.allowed_versions("jax", requirements):
        raise Unfit(
            f"JAX {version} has no plugin for ROCm {variant.version}", hint=f"ask for jax=={common}"
        )
    exact = [f"{name}~={common}.0" for name in ("jax", "jaxlib", *variant.jax_plugins)]
    return edits.add_packages(requirements, *exact)


def _with_rocm_torch(
    solver: Solver, requirements: Requirements, gpus: Gpus, environment: Environment
) -> tuple[Requirements, str]:
    """Requirements that give a ROCm build of torch, and that build's version of ROCm."""
    site, build = solver.inputs.formatter.site, choose_torch.build_of(environment)
    usable = [other for other in torch_builds() if other.runs_on_any(gpus)]
    if choose_torch.user_chose_torch(environment):
        if build and not build.runs_on_any(gpus):
            why = f"torch {build.release}+{build.index} {choose_torch.why_unfit(build, gpus, site)}"
            raise choose_torch.torch_error(solver, why, usable, gpus)
        return requirements, build.version if build else ""
    found = choose_torch.search_torch(solver, requirements, usable)
    if not (found and (build := choose_torch.build_of(found))):
        why = f"no ROCm build of torch that {site} can run meets the spec"
        raise choose_torch.torch_error(solver, why, usable, gpus)
    requirements = edits.limit_torch(requirements, [build.release])
    return edits.use_torch_index(requirements, build.index, solver.inputs.build), build.version


def _nearest(images: tuple[VendorImage, ...], rocm: str) -> VendorImage:
    """The first image with this ROCm release, or else with its major version, or else of all."""
    wanted = release(rocm)
    same_release = [image for image in images if release(image.rocm)[:2] == wanted[:2]]
    same_major = [image for image in images if release(image.rocm)[:1] == wanted[:1]]
    return (same_release or same_major or images)[0]
