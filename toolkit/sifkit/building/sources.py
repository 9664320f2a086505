"""Set up the source builds of a lock."""

from sifkit.context import BuildContext
from sifkit.lockfile import Lock
from sifkit.lockfile.model import end_of
from sifkit.packages.source.builder import SourceBuilder
from sifkit.packages.source.environment import BuildEnvironment


def source_builder(lock: Lock, context: BuildContext) -> SourceBuilder:
    environment = BuildEnvironment(
        lock.python, lock.conda, lock.toolchain, lock.requirements, end_of(lock.as_of), context
    )
    return SourceBuilder(environment, {pin.name: pin for pin in lock.pypi if pin.is_wheel})
