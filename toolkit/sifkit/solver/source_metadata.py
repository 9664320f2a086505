"""Get the dependencies of a source whose build backend needs the image's Python or packages."""

from collections.abc import Callable, Sequence
from typing import Any

from sifkit.bases import BaseContents
from sifkit.core.process import CommandError
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.source.advice import needs_runtime
from sifkit.packages.source.environment import (
    BuildEnvironment,
    BuildNeeds,
    NoCompilerError,
    Workspace,
)
from sifkit.solver.conda import CondaResolver
from sifkit.solver.conflict import name_of
from sifkit.solver.environment import SolverInputs
from sifkit.solver.uv import PipRequest, UvCompiler
from sifkit.solver.uv_errors import failed_source
from sifkit.spec import Requirements


def metadata_environment(
    inputs: SolverInputs,
    resolver: CondaResolver,
    request: PipRequest,
    conda: Sequence[CondaPin],
    base: BaseContents | None,
) -> BuildEnvironment:
    """Where build backends run while locking. `base` is given if its Python is used."""
    platform = request.platform
    tools = resolver.toolchain(conda, platform.minor, platform.glibc)
    return BuildEnvironment(
        platform.minor, conda, tools, request.requirements, inputs.before, inputs.context
    )


def compile_with_sources(
    uv: UvCompiler, requirements: Requirements, make_environment: Callable[[], BuildEnvironment]
) -> list[dict[str, Any]]:
    """Run uv. If a source fails to give its metadata, retry with the image's packages."""
    try:
        return uv.compile()
    except CommandError as error:
        if not (label := failed_source(uv.snapshots.restore(error.output), requirements)):
            raise
    environment = make_environment()
    entries = {name_of(entry): entry for entry in requirements.pip if "@" not in entry}

    def compile_in(space: Workspace) -> list[dict[str, Any]]:
        needed = space.needs.packages & entries.keys()
        environment.install([entries[name] for name in needed], space)
        return uv.compile(space)

    try:
        return environment.run(compile_in, BuildNeeds(conda=True), entries)
    except NoCompilerError:
        raise needs_runtime(label) from None
