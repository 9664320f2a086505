"""Find a build of torch that runs on a site's GPUs. Both vendors' choices use this."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sifkit.core.errors import SifkitError
from sifkit.core.releases import major_minor, release
from sifkit.gpu.catalogue import TorchBuild, torch_build, torch_builds
from sifkit.gpu.requirement_edits import allowed_versions, limit_torch, use_torch_index
from sifkit.gpu.verdict import Verdict
from sifkit.sites.gpu import Gpus
from sifkit.solver.conflict import Conflict, Unreachable, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements


class Unfit(SifkitError):
    """What the spec asks for cannot run on the site's GPUs."""


@dataclass
class GpuResolution:
    environment: Environment
    notes: list[str] = field(default_factory=list)  # What was chosen, and why.
    warnings: list[str] = field(default_factory=list)
    preload: tuple[str, ...] = ()


def build_of(environment: Environment) -> TorchBuild | None:
    """The GPU build of the environment's torch. None if it has no torch, or an unknown build."""
    if not (torch := environment.from_pypi("torch")):
        return None
    minor, index = major_minor(torch.version), torch.version.partition("+")[2]
    builds = torch_builds()
    if release(minor) <= release(builds[0].release):
        same = (b for b in builds if b.release == minor)
        return next((b for b in same if b.index == index or (b.on_pypi and not index)), None)
    # This release is newer than the catalogue. Assume the kernels of the most similar build.
    similar = [build for build in builds if build.index == index]
    if not index.startswith(("cu", "rocm")):
        if not (runtime := next((p for p in environment.pypi if "cuda-runtime" in p.name), None)):
            return None
        index = "cu" + major_minor(runtime.version).replace(".", "")
    similar += [build for build in builds if build.index[:2] == index[:2]]
    return torch_build(minor, index, similar[0].kernels)


def user_chose_torch(environment: Environment) -> bool:
    """Whether torch comes from an index or a file that the spec names. We do not replace it."""
    torch = environment.from_pypi("torch")
    return bool(torch and ("+" in torch.version or not torch.index))


def why_unfit(build: TorchBuild, gpus: Gpus, site: str) -> str:
    verdicts, toolkit = build.verdicts(gpus).values(), "ROCm" if build.toolkit == "rocm" else "CUDA"
    if Verdict.OTHER_VENDOR in verdicts:
        return f"is built for {toolkit}, which {site} cannot run"
    if Verdict.OLD_DRIVER in verdicts:
        driver = f"driver {gpus.driver}" if gpus.driver else "driver"
        return f"needs {toolkit} {build.version}, which is too new for {site}'s {driver}"
    return f"has no kernels for {site}'s {' and '.join(build.unsupported(gpus))} GPUs"


def search_torch(
    solver: Solver, requirements: Requirements, builds: Sequence[TorchBuild]
) -> Environment | None:
    """Solve with one of `builds`. Try PyPI first, and then each of PyTorch's indexes."""
    allowed = allowed_versions("torch", requirements)
    by_index: dict[str | None, list[str]] = {}  # The key None stands for PyPI.
    for build in sorted(builds, key=lambda build: not build.on_pypi):
        if any(f"{build.release}.{patch}" in allowed for patch in range(10)):
            by_index.setdefault(None if build.on_pypi else build.index, []).append(build.release)
    for index, releases in by_index.items():
        limited = limit_torch(requirements, releases)
        if index:
            limited = use_torch_index(limited, index, solver.inputs.build)
        try:
            return solver.solve(limited)
        except Conflict:
            continue
        except Unreachable as error:
            if not index:
                raise
            raise Unreachable(
                f"this torch must come from PyTorch's {index} index, but sifkit {error}",
                hint="; or ".join(filter(None, [error.hint, _pypi_advice(builds)])),
            ) from None
    return None


def torch_error(solver: Solver, why: str, builds: Sequence[TorchBuild], gpus: Gpus) -> Unfit:
    """Name the spec's lines that ask for torch, and suggest one of `builds` instead."""
    entries = [entry for entry in solver.inputs.requirements.pip if name_of(entry) == "torch"]
    advice = [_pypi_advice(builds)]
    if builds and not (best := builds[0]).on_pypi:
        advice.append(f"ask for torch=={best.release}.*, which the {best.index} index has")
    if gpus.vendor == "nvidia":
        advice.append("state a newer `driver` in sifkit.yaml, if the site has one")
    advice.append("set `gpu: false`, or `allow_unfit: true`")
    lines = map(solver.inputs.formatter.where, entries)
    return Unfit("; ".join([why, *lines]), hint="; or ".join(filter(None, advice)))


def second_torch_warnings(environment: Environment) -> list[str]:
    base = environment.base_contents
    if not base or environment.interpreter or not environment.has_package("(py)?torch"):
        return []
    return [
        f"the base's torch {item.version} goes unused, and a second one is installed, because "
        "the spec needs another Python than the base's; to keep it, take all packages from pip "
        "and leave `python` out"
        for item in base.distributions
        if item.name == "torch"
    ]


def _pypi_advice(builds: Sequence[TorchBuild]) -> str | None:
    newest = next((build for build in builds if build.on_pypi), None)
    return f"ask for torch=={newest.release}.*, whose PyPI build fits" if newest else None
