"""Read and change a spec's requirements, so that the solver picks a certain build."""

import re
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

from sifkit.core.releases import release
from sifkit.gpu.catalogue import catalogue
from sifkit.sites.gpu import Build
from sifkit.solver.conflict import name_of, parse_requirement
from sifkit.spec import Requirements

TORCH_FAMILY = ("torch", "torchvision", "torchaudio", "triton")


def allowed_versions(name: str, requirements: Requirements) -> SpecifierSet:
    allowed = SpecifierSet()
    for entry in (*requirements.pip, *requirements.constraints):
        if name_of(entry) == name and (requirement := parse_requirement(entry)):
            allowed &= requirement.specifier
    return allowed


def add_packages(requirements: Requirements, *entries: str) -> Requirements:
    """Add pip packages, and have their dependencies resolved too."""
    return requirements.model_copy(update={"pip": (*requirements.pip, *entries), "no_deps": False})


def add_constraints(requirements: Requirements, *entries: str) -> Requirements:
    return requirements.model_copy(update={"constraints": (*requirements.constraints, *entries)})


def limit_torch(requirements: Requirements, releases: Iterable[str]) -> Requirements:
    """Allow only these releases ("2.9") of torch."""
    wanted = sorted(releases, key=release)
    major, minor = release(wanted[-1])
    bounds = f">={wanted[0]},<{major}.{minor + 1}"
    between = SpecifierSet(bounds).filter(catalogue().torch)
    gaps = "".join(f",!={other}.*" for other in between if other not in wanted)
    return add_constraints(requirements, f"torch{bounds}{gaps}")


def use_torch_index(requirements: Requirements, index: str, build: Build) -> Requirements:
    """Take torch from one of PyTorch's indexes.

    torchvision and the like then come from there too, because "1.0+cu126" ranks above "1.0".
    """
    url = f"{(build.torch_indexes or catalogue().torch_indexes).rstrip('/')}/{index}"
    hashes = {name: pins for name, pins in requirements.hashes.items() if name not in TORCH_FAMILY}
    return remove_frozen_cuda(requirements).model_copy(
        update={
            "package_indexes": {**requirements.package_indexes, "torch": url},
            "extra_index_urls": (*requirements.extra_index_urls, url),
            "hashes": hashes,
        }
    )


def remove_frozen_cuda(requirements: Requirements) -> Requirements:
    """Remove what a `pip freeze` or a lock lists only because PyPI's build of torch needs it."""
    of_torch = re.compile(f"({'|'.join(catalogue().needs_of_torch)})(-cu[0-9]+)?")
    pip = [e for e in requirements.pip if not ("==" in e and of_torch.fullmatch(name_of(e)))]
    return requirements.model_copy(update={"pip": tuple(pip), "no_deps": False})


def remove_toolkit(requirements: Requirements, toolkit: str, cupy: str | None) -> Requirements:
    """Remove JAX's extras for `toolkit`, a pattern. Replace its CuPy, or plain CuPy, by `cupy`."""

    def edit(entry: str) -> str:
        name, requirement = name_of(entry), parse_requirement(entry)
        if not requirement or requirement.url:
            return entry
        if name == "jax":
            requirement.extras = {e for e in requirement.extras if not re.match(toolkit, e)}
        elif cupy and re.fullmatch(f"cupy(-({toolkit}).*)?", name):
            requirement.name = cupy
        else:
            return entry
        return str(requirement)

    return requirements.model_copy(update={"pip": tuple(map(edit, requirements.pip))})
