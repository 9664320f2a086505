"""The builds that torch, JAX and CuPy come in, and ways to ask for one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from sifkit.core.model import Model
from sifkit.lockfile.pins import CondaPin
from sifkit.sites.compatibility import covers, release, rocm_support, serves_cuda
from sifkit.sites.gpu import Build, Gpus
from sifkit.solver.conflict import name_of
from sifkit.solver.environment import Environment
from sifkit.spec import Requirements

TORCH_FAMILY = ("torch", "torchvision", "torchaudio", "triton")
CONDA_FRAMEWORKS = ("pytorch", "jaxlib", "tensorflow")


class TorchRelease(Model):
    pypi: str
    indexes: Mapping[str, str]  # The name of each one's kernels.


class Variant(Model):
    toolkit: Literal["cuda", "rocm"]
    version: str
    kernels: str
    jax_extra: str | None = None
    jax_plugins: tuple[str, ...] = ()
    cupy: str | None = None


class Catalogue(Model):
    version: Literal[1]
    torch_indexes: str
    kernels: Mapping[str, tuple[str, ...]]
    torch: Mapping[str, TorchRelease]
    needs_of_torch: tuple[str, ...]
    variants: tuple[Variant, ...]


@cache
def catalogue() -> Catalogue:
    resource = files(__package__) / "frameworks.yaml"
    return Catalogue.parse(yaml.safe_load(resource.read_text()), resource)


@dataclass(frozen=True)
class TorchBuild:
    release: str  # "2.9"
    index: str  # "cu128", "rocm6.4"
    kernels: str

    @property
    def toolkit(self) -> tuple[str, str]:
        if self.index.startswith("rocm"):
            return "rocm", self.index.removeprefix("rocm")
        return "cuda", f"{self.index[2:-1]}.{self.index[-1]}"

    @property
    def on_pypi(self) -> bool:
        known = catalogue().torch.get(self.release)
        return known is None or known.pypi == self.index

    def faults(self, gpus: Gpus) -> "GpuSupport":
        return faults(*self.toolkit, self.kernels, gpus)


class GpuSupport(NamedTuple):
    driver: bool  # The driver cannot run the toolkit.
    lacking: tuple[str, ...]  # The GPUs that have no kernels.
    unusable: bool  # It runs on none of them.


@dataclass(frozen=True)
class GpuResolution:
    environment: Environment
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()


def faults(toolkit: str, version: str, kernels: str, gpus: Gpus) -> GpuSupport:
    if toolkit == "rocm":
        served = gpus.vendor == "amd" and rocm_support(gpus, version) in ("stated", "tolerated")
    else:
        served = gpus.vendor == "nvidia" and (not gpus.driver or serves_cuda(gpus.driver, version))
    targets = catalogue().kernels[kernels]
    lacking = tuple(model.target for model in gpus.models if not covers(targets, model.target))
    return GpuSupport(not served, lacking, not served or len(lacking) == len(gpus.models))


def torch_builds() -> list[TorchBuild]:
    """Newest release first, and within one, the newest toolkit."""
    return [
        TorchBuild(minor, index, kernels)
        for minor, known in reversed(list(catalogue().torch.items()))
        for index, kernels in reversed(list(known.indexes.items()))
    ]


def best_variant(gpus: Gpus) -> Variant | None:
    rated = [(faults(v.toolkit, v.version, v.kernels, gpus), v) for v in catalogue().variants]
    usable = [(len(found.lacking), variant) for found, variant in rated if not found.unusable]
    return min(usable, key=lambda item: item[0])[1] if usable else None


def unasked_cpu_builds(environment: Environment, requirements: Requirements) -> list[CondaPin]:
    """The conda frameworks that are built for the CPU, though the spec did not say so."""
    if requirements.explicit or any("cpu" in spec for spec in requirements.conda):
        return []
    return [p for p in environment.conda if p.name in CONDA_FRAMEWORKS and p.build[:3] == "cpu"]


def minor_of(version: str) -> str:
    return ".".join(map(str, release(version)[:2]))


def pins_on(name: str, requirements: Requirements) -> SpecifierSet:
    """What the spec itself demands of a package's version."""
    wanted = SpecifierSet()
    for entry in (*requirements.pip, *requirements.constraints):
        if name_of(entry) == name and (requirement := parse(entry)):
            wanted &= requirement.specifier
    return wanted


def allows_release(pins: SpecifierSet, minor: str) -> bool:
    return any(pins.contains(f"{minor}.{patch}") for patch in range(10))


def parse(entry: str) -> Requirement | None:
    try:
        return Requirement(entry)
    except InvalidRequirement:
        return None


def adding(
    requirements: Requirements, *, pip: Iterable[str] = (), constraints: Iterable[str] = ()
) -> Requirements:
    update = {
        "pip": (*requirements.pip, *pip),
        "constraints": (*requirements.constraints, *constraints),
    }
    return requirements.model_copy(update=update)


def only_releases(requirements: Requirements, minors: Iterable[str]) -> Requirements:
    """Keep torch to these releases."""
    wanted = sorted(minors, key=release)
    major, minor = release(wanted[-1])
    gaps = [f"!={other}.*" for other in catalogue().torch if other not in wanted]
    bounds = [f">={wanted[0]}", f"<{major}.{minor + 1}"]
    inside = [gap for gap in gaps if SpecifierSet(",".join(bounds)).contains(gap[2:-2])]
    return adding(requirements, constraints=[f"torch{','.join([*bounds, *inside])}"])


def from_index(requirements: Requirements, index: str, build: Build) -> Requirements:
    """Take torch from one of PyTorch's indexes. Its siblings there outrank PyPI's by their "+"."""
    url = f"{(build.torch_indexes or catalogue().torch_indexes).rstrip('/')}/{index}"
    return without_frozen_cuda(requirements).model_copy(
        update={
            "package_indexes": {**requirements.package_indexes, "torch": url},
            "extra_index_urls": (*requirements.extra_index_urls, url),
            "hashes": {
                name: pins for name, pins in requirements.hashes.items() if name not in TORCH_FAMILY
            },
        }
    )


def without_frozen_cuda(requirements: Requirements) -> Requirements:
    """Drop what a `pip freeze` or a lock lists only because PyPI's build of torch needs it."""
    of_torch = re.compile(f"({'|'.join(catalogue().needs_of_torch)})(-cu[0-9]+)?")
    pip = [e for e in requirements.pip if not ("==" in e and of_torch.fullmatch(name_of(e)))]
    return requirements.model_copy(update={"pip": tuple(pip), "no_deps": False})
