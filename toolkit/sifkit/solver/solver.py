"""Solve one set of wishes: the base, then conda, then pip on top of what those two supply."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from sifkit import bases
from sifkit.core.errors import SifkitError
from sifkit.lockfile.base import BasePin
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.packages.prefix import ENVIRONMENT
from sifkit.packages.source.environment import BuildEnvironment
from sifkit.packages.staging import INTERPRETER_PACKAGES
from sifkit.segments import Tree
from sifkit.solver.conda_lists import INSTALLERS, CondaLists
from sifkit.solver.conflict import Conflict, mentions, name_of
from sifkit.solver.environment import Environment, SolverInputs, python_of
from sifkit.solver.installed import InstalledDistribution, describe, supplied_by
from sifkit.solver.pypi import PypiResolver
from sifkit.solver.uv import WheelPlatform
from sifkit.spec import Requirements
from sifkit.spec.model import Base

KEPT_FROM_A_BASE = ("torch", "torchvision", "torchaudio", "triton", "jax", "jaxlib", "tensorflow")


@dataclass(frozen=True)
class Solver(SolverInputs):
    _bases: dict[Base, tuple[BasePin, bases.BaseContents]] = field(default_factory=dict)

    @cached_property
    def conda(self) -> CondaLists:
        return CondaLists(self)

    def solve(self, requirements: Requirements, *, own_python: bool = False) -> Environment:
        base, survey = self._base(requirements.base) if requirements.base else (None, None)
        glibc = survey.glibc if survey else self.target.build.glibc
        if survey and not own_python and (found := self._on_base_python(requirements, survey)):
            return Environment(
                found.python, found.conda, found.pypi, found.interpreter, base, survey
            )
        conda, pypi = self._with_pip(
            requirements, glibc, self.conda.with_python(requirements, base, glibc)
        )
        return Environment(python_of(conda)[0], conda, pypi, (), base, survey)

    def python_allows(self, wish: str | None, version: str) -> bool:
        from rattler import Version, VersionSpec

        fuzzy = wish and wish.replace(".", "").isdecimal()
        return not wish or VersionSpec(f"{wish}.*" if fuzzy else wish).matches(Version(version))

    def _base(self, wish: Base) -> tuple[BasePin, bases.BaseContents]:
        if wish not in self._bases:
            pinned = self.earlier and self.earlier.base
            same = pinned and wish.dump() == {pinned.kind: pinned.source}
            if not (pinned and same and bases.is_current(pinned, self.context.folder)):
                pinned = bases.pin(wish, self.context, upgrade=self.upgrade)
            layers = bases.layers(pinned, self.context)
            tree = Tree(self.context.segments.compression.block_size, layers)
            self._bases[wish] = pinned, bases.survey(tree, pinned.variables)
        return self._bases[wish]

    def _on_base_python(
        self, requirements: Requirements, survey: bases.BaseContents
    ) -> Environment | None:
        """Use the base's Python if its maker installed packages for it, and the spec allows."""
        python, present = survey.python, survey.distributions
        if not python or all(item.from_os or item.name in INSTALLERS for item in present):
            return None
        if not self.python_allows(requirements.python, python.version):
            return None
        if (conda := self.conda.without_python(requirements, survey.glibc)) is None:
            return None
        # Ours would land on top of these, not in front of them, so they cannot be replaced.
        in_place = {item.name for item in present if item.folder.startswith(f"{ENVIRONMENT}/")}
        if in_place and conda:
            return None
        supplied = [
            item._replace(fixed=item.name in {*KEPT_FROM_A_BASE, *in_place} or "+" in item.version)
            for distribution in present
            if (item := describe(distribution.metadata))
        ]
        pypi = self._pip(requirements, WheelPlatform(python.version, survey.glibc), supplied, conda)
        minor = ".".join(python.version.split(".")[:2])
        solved = self.conda.tools([f"python {minor}.* *_cpython"], survey.glibc, "interpreter")
        interpreter = tuple(pin for pin in solved if pin.name in INTERPRETER_PACKAGES)
        return Environment(minor, conda, pypi, interpreter)

    def _with_pip(
        self,
        requirements: Requirements,
        glibc: str,
        conda: tuple[CondaPin, ...],
        *,
        retry: bool = True,
    ) -> tuple[tuple[CondaPin, ...], tuple[PypiPin, ...]]:
        """Resolve pip's packages, and leave out those of conda's that they replace."""
        if not requirements.pip:
            return conda, ()
        supplied = self._supplied(requirements, conda)
        minor, version = python_of(conda)
        platform = WheelPlatform(version, glibc, free_threaded=minor.endswith("t"))
        try:
            pypi = self._pip(requirements, platform, supplied, conda)
        except Conflict as conflict:
            for moved in (
                self._give_way(requirements, platform, supplied, conflict) if retry else ()
            ):
                with suppress(Conflict):
                    return self._with_pip(requirements, glibc, moved, retry=False)
            raise
        names = {pin.name for pin in pypi}
        replaced = {item.provider for item in supplied if item.name in names}
        return tuple(pin for pin in conda if pin.name not in replaced), pypi

    def _supplied(
        self, requirements: Requirements, conda: Sequence[CondaPin]
    ) -> list[InstalledDistribution]:
        """Conda's Python packages. Those that are there only to serve pip may be replaced."""
        needed = {name for pin in conda if pin.name not in INSTALLERS for name in pin.requires}
        asked = {name_of(spec) for spec in requirements.conda if spec != "pip"}
        spare = set() if requirements.explicit else {*INSTALLERS} - (needed - {"pip"}) - asked
        found = self.context.gather(
            partial(supplied_by, pin, self.context) for pin in conda if "python" in pin.requires
        )
        unique = {item.name: item for items in found for item in items}
        return [item._replace(fixed=item.provider not in spare) for item in unique.values()]

    def _give_way(
        self,
        requirements: Requirements,
        platform: WheelPlatform,
        supplied: Sequence[InstalledDistribution],
        conflict: Conflict,
    ) -> Iterator[tuple[CondaPin, ...]]:
        """Other conda solutions that pip may accept, as when numba needs an older numpy."""
        blamed = {s.name: s for s in supplied if s.fixed and mentions(conflict.detail, s.name)}
        if not blamed or requirements.explicit:
            return
        specs = [*requirements.conda, "pip", f"python =={platform.python}"]
        with suppress(Conflict):  # Perhaps only an earlier lock's pins are in the way.
            if self.earlier:
                yield self.conda.solve(
                    specs, requirements, platform.glibc, {s.provider for s in blamed.values()}
                )
        with suppress(SifkitError):
            wanted = self._pip(
                requirements, platform, [s for s in supplied if s.name not in blamed]
            )
            pins = [f"{blamed[p.name].provider} =={p.version}" for p in wanted if p.name in blamed]
            yield self.conda.solve([*specs, *pins], requirements, platform.glibc)

    def _pip(
        self,
        requirements: Requirements,
        platform: WheelPlatform,
        supplied: Sequence[InstalledDistribution],
        conda: Sequence[CondaPin] = (),
    ) -> tuple[PypiPin, ...]:
        def bench() -> BuildEnvironment:
            python = platform.minor
            tools = self.conda.toolchain(conda, python, platform.glibc)
            return BuildEnvironment(python, conda, tools, requirements, self.before, self.context)

        earlier = self.earlier.pypi if self.earlier else ()
        resolver = PypiResolver(self.context, self.formatter, earlier, self.before, bench)
        return resolver.resolve(requirements, platform, supplied) if requirements.pip else ()
