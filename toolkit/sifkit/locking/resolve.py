"""Work out a new lock."""

from collections.abc import Sequence
from datetime import date

from sifkit.context import BuildContext
from sifkit.core.version import LAYOUT, VERSION
from sifkit.gpu.choice import choose
from sifkit.lockfile.compression import DEFAULT_COMPRESSION
from sifkit.lockfile.model import Lock, Target, end_of
from sifkit.lockfile.pins import CondaPin
from sifkit.solver.conflict import ConflictFormatter
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver
from sifkit.spec import SpecFile

DEFAULT_BASE = (
    "bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which",
    "ca-certificates", "tzdata",
    "libgcc", "libstdcxx", "libzlib",  # Wheels take these three for granted.
)  # fmt: skip
COMPILERS = ("gcc", "gxx")


def resolve(
    spec: SpecFile,
    target: Target,
    earlier: Lock | None,
    *,
    as_of: date | None,
    offline: bool,
    upgrade: bool,
    allow_unfit: bool,
    secret_urls: Sequence[str],
) -> Lock:
    """A lock whose `spec` still has its credentials, and whose `files` are yet to be added."""
    requirements = spec.spec.for_site(target.lineage)
    packer = earlier.packer if earlier else DEFAULT_COMPRESSION
    if earlier and as_of and as_of != earlier.as_of:
        earlier = None
    as_of = as_of or (earlier.as_of if earlier else None)
    with BuildContext.open(
        spec.folder, packer, offline=offline, secret_urls=secret_urls
    ) as context:
        solver = Solver(
            target,
            requirements,
            earlier,
            end_of(as_of),
            context,
            ConflictFormatter(spec.path, target.lineage[-1], spec.origins),
            upgrade,
        )
        choice = choose(solver, allow_unfit=allow_unfit or bool(requirements.allow_unfit))
        environment = choice.environment
        system, notes = _system(solver, environment)
        toolchain = _toolchain(solver, environment)
    return Lock(
        version=1,
        sifkit=VERSION,
        layout=LAYOUT,
        python=environment.python,
        as_of=as_of,
        notes=(*choice.notes, *notes),
        warnings=(*choice.warnings, *_second_torch(environment)),
        preload=choice.preload,
        spec=spec.spec,
        target=target,
        packer=packer,
        base=environment.base,
        system=system,
        interpreter=environment.interpreter,
        toolchain=toolchain,
        conda=environment.conda,
        pypi=environment.pypi,
    )


def _system(solver: Solver, environment: Environment) -> tuple[tuple[CondaPin, ...], list[str]]:
    """The default base unless there is another, and what the environment needs at run time."""
    build, survey = solver.target.build, environment.survey
    specs, notes = [] if survey else [f"sysroot_linux-64={build.glibc}", *DEFAULT_BASE], []
    if environment.holds("(pytorch-)?triton(-rocm)?") and not (survey and survey.has_compiler):
        specs += COMPILERS
        notes.append("C and C++ compilers, which Triton and torch.compile run")
    if solver.gpus and build.with_nccl and environment.holds("nccl|nvidia-nccl(-.*)?"):
        specs += build.with_nccl
        notes.append(f"{', '.join(build.with_nccl)}, for NCCL to use the fast network")
    return solver.conda.tools(specs, survey.glibc if survey else build.glibc, "system"), notes


def _toolchain(solver: Solver, environment: Environment) -> tuple[CondaPin, ...]:
    if all(pin.is_wheel for pin in environment.pypi):
        return ()
    glibc = environment.survey.glibc if environment.survey else solver.target.build.glibc
    return solver.conda.toolchain(environment.conda, environment.python, glibc)


def _second_torch(environment: Environment) -> list[str]:
    held = environment.survey.distributions if environment.survey else ()
    if environment.interpreter or not environment.holds("(py)?torch"):
        return []
    return [
        f"the base's torch {item.version} goes unused, and a second one is installed, because "
        "the spec needs another Python than the base's; to keep it, take all packages from pip "
        "and leave `python` out"
        for item in held
        if item.name == "torch"
    ]
