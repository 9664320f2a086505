"""The conda packages that sifkit adds outside the user's environment."""

from sifkit.lockfile.pins import CondaPin
from sifkit.sites.gpu import Gpus
from sifkit.solver.environment import Environment
from sifkit.solver.solver import Solver

DEFAULT_BASE = (
    "bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which",
    "ca-certificates", "tzdata",
    "libgcc", "libstdcxx", "libzlib",  # Wheels expect the system to have these three.
)  # fmt: skip
COMPILERS = ("gcc", "gxx")


def system_packages(
    solver: Solver, environment: Environment, gpus: Gpus | None
) -> tuple[tuple[CondaPin, ...], list[str]]:
    """The default base (if there is no other) and tools for run time, with notes that say why."""
    build, base = solver.inputs.build, environment.base_contents
    specs = [] if base else [f"sysroot_linux-64={build.glibc}", *DEFAULT_BASE]
    notes = []
    if environment.has_package("(pytorch-)?triton(-rocm)?") and not (base and base.has_compiler):
        specs += COMPILERS
        notes.append("C and C++ compilers, which Triton and torch.compile run")
    if gpus and build.with_nccl and environment.has_package("nccl|nvidia-nccl(-.*)?"):
        specs += build.with_nccl
        notes.append(f"{', '.join(build.with_nccl)}, for NCCL to use the fast network")
    return solver.conda.tools(specs, environment.glibc, "system"), notes


def source_toolchain(solver: Solver, environment: Environment) -> tuple[CondaPin, ...]:
    if all(pin.is_wheel for pin in environment.pypi):
        return ()
    return solver.conda.toolchain(environment.conda, environment.python, environment.glibc)
