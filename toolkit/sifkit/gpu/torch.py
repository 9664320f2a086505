"""Search torch's builds for one that fits, whoever makes the GPUs."""

from collections.abc import Sequence

from sifkit.gpu import frameworks
from sifkit.gpu.frameworks import TorchBuild
from sifkit.sites.compatibility import release
from sifkit.sites.gpu import Gpus
from sifkit.solver.conflict import Conflict, Unfit, Unreachable, name_of
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import Requirements


def build_of(environment: Environment) -> TorchBuild | None:
    """The GPU build that torch was resolved to, if it is one that can be judged."""
    if not (torch := environment.from_pypi("torch")):
        return None
    minor, (_, _, local) = frameworks.minor_of(torch.version), torch.version.partition("+")
    builds = frameworks.torch_builds()
    if release(minor) > release(builds[0].release):
        runtime = next((p for p in environment.pypi if "cuda-runtime" in p.name), None)
        cuda = runtime and "cu" + frameworks.minor_of(runtime.version).replace(".", "")
        index = local if local.startswith(("cu", "rocm")) else cuda
        like = next((b for b in builds if b.index == local), None)
        like = like or next(b for b in builds if b.index[:2] == (index or "cu")[:2])
        return TorchBuild(minor, index, like.kernels) if index else None
    same = (b for b in builds if b.release == minor)
    return next((b for b in same if b.index == local or (b.on_pypi and not local)), None)


def user_chose(environment: Environment, requirements: Requirements) -> bool:
    """Whether torch comes from an index or a file that the spec names, and so must stay."""
    torch = environment.from_pypi("torch")
    return bool(torch and ("+" in torch.version or not torch.index))


def describe_faults(build: TorchBuild, gpus: Gpus, site: str) -> str:
    (toolkit, version), found = build.toolkit, build.faults(gpus)
    if (toolkit == "rocm") != (gpus.vendor == "amd"):
        return f"is built for {'ROCm' if toolkit == 'rocm' else 'CUDA'}, which {site} cannot run"
    if found.driver and toolkit == "rocm":
        return f"needs ROCm {version}, which {site}'s driver does not serve"
    if found.driver:
        return f"needs CUDA {version}, which {site}'s driver {gpus.driver} is too old for"
    return f"has no kernels for {site}'s {' and '.join(found.lacking)} GPUs"


def search(
    solver: Solver,
    requirements: Requirements,
    builds: Sequence[TorchBuild],
    *,
    own_python: bool = False,
) -> Environment | None:
    """The first of `builds` that the spec allows: all of PyPI's, then index by index."""
    pins = frameworks.pins_on("torch", requirements)
    sources: dict[str | None, list[str]] = {None: []}
    for build in builds:
        if frameworks.allows_release(pins, build.release):
            sources.setdefault(None if build.on_pypi else build.index, []).append(build.release)
    for index, releases in sources.items():
        if releases:
            narrowed = frameworks.only_releases(requirements, releases)
            if index:
                narrowed = frameworks.from_index(narrowed, index, solver.target.build)
            try:
                return solver.solve(narrowed, own_python=own_python)
            except Conflict:
                continue
            except Unreachable as error:
                raise Unreachable(
                    f"this torch must come from PyTorch's {index} index, but we {error}"
                    if index
                    else str(error),
                    hint="; or ".join(filter(None, [error.hint, index and _pypi_advice(builds)])),
                ) from None
    return None


def refusal(
    solver: Solver, requirements: Requirements, why: str, builds: Sequence[TorchBuild]
) -> Unfit:
    """Say which line cannot be met, and which would do."""
    lines = [
        solver.formatter.where(entry) for entry in requirements.pip if name_of(entry) == "torch"
    ]
    advice = [_pypi_advice(builds)]
    if builds and not builds[0].on_pypi:
        advice.append(
            f"ask for torch=={builds[0].release}.*, which the {builds[0].index} index has"
        )
    if solver.gpus and solver.gpus.vendor == "nvidia":
        advice.append("state a newer `driver` in sifkit.yaml, if the site has one")
    advice.append("set `gpu: false`, or `allow_unfit: true`")
    return Unfit("; ".join([why, *lines]), hint="; or ".join(filter(None, advice)))


def _pypi_advice(builds: Sequence[TorchBuild]) -> str | None:
    newest = next((build for build in builds if build.on_pypi), None)
    return f"ask for torch=={newest.release}.*, whose PyPI build fits" if newest else None
