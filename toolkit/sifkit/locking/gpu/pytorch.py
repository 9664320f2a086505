"""Find a build of torch that runs on a site's GPUs. Both vendors' choices use this."""

from collections.abc import Iterable, Sequence

from sifkit.checking.gpu.verdict import Verdict
from sifkit.core.prose import join
from sifkit.core.releases import major_minor, release
from sifkit.locking.gpu.catalogue import TorchBuild, catalogue, torch_build, torch_builds
from sifkit.locking.gpu.requirement_edits import allowed_versions, limit_torch, use_torch_index
from sifkit.locking.solver.conflict import Conflict
from sifkit.locking.solver.environment import Environment
from sifkit.locking.solver.solver import Solver
from sifkit.net.failures import TransientError
from sifkit.sites.gpu import Build, Gpus
from sifkit.spec import Requirements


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


def old_build_of(environment: Environment) -> TorchBuild | None:
    """The GPU build of a torch that is older than every release that sifkit may choose."""
    torch, older = environment.from_pypi("torch"), catalogue().older_torch
    if not torch or release(torch.version) >= release(torch_builds()[-1].release):
        return None
    index = torch.version.partition("+")[2] or (older.pypi if torch.index else "")
    kernels = older.indexes.get(index)
    return torch_build(major_minor(torch.version), index, kernels) if kernels else None


def user_chose_torch(solver: Solver, environment: Environment) -> bool:
    """Whether torch comes from an index or a file that the spec names. We do not replace it."""
    torch = environment.from_pypi("torch")
    return bool(torch and ("+" in torch.version or not torch.index or solver.is_private(torch)))


def why_unfit(build: TorchBuild, gpus: Gpus, site: str) -> str:
    verdicts, toolkit = build.verdicts(gpus).values(), "ROCm" if build.toolkit == "rocm" else "CUDA"
    if Verdict.OTHER_VENDOR in verdicts:
        return f"is built for {toolkit}, which {site} cannot run"
    if Verdict.OLD_DRIVER in verdicts:
        driver = f"driver {gpus.driver}" if gpus.driver else "driver"
        return f"needs {toolkit} {build.version}, which is too new for {site}'s {driver}"
    return f"has no kernels for {site}'s {join(build.unsupported(gpus))} GPUs"


def search_torch(
    solver: Solver, requirements: Requirements, builds: Sequence[TorchBuild]
) -> Environment | None:
    """Solve with one of `builds`. Try PyPI first, and then each of PyTorch's indexes."""
    allowed = allowed_versions("torch", requirements)
    wanted = [b for b in builds if any(f"{b.release}.{patch}" in allowed for patch in range(10))]
    for index, releases in releases_by_index(wanted).items():
        try:
            return solver.solve(require_build(requirements, index, releases, solver.inputs.build))
        except Conflict:
            continue
        except TransientError as error:
            if not index:
                raise
            raise TransientError(
                f"this torch must come from PyTorch's {index} index, but sifkit {error}",
                hint=error.hint,
            ) from None
    return None


def releases_by_index(builds: Iterable[TorchBuild]) -> dict[str | None, list[str]]:
    """The key None stands for PyPI, and comes first."""
    by_index: dict[str | None, list[str]] = {}
    for build in sorted(builds, key=lambda build: not build.on_pypi):
        by_index.setdefault(None if build.on_pypi else build.index, []).append(build.release)
    return by_index


def require_build(
    requirements: Requirements, index: str | None, releases: Iterable[str], build: Build
) -> Requirements:
    limited = limit_torch(requirements, releases)
    return use_torch_index(limited, index, build) if index else limited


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
