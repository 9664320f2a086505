"""Solve one set of requirements: first the base, then conda, then pip on top of those two."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from sifkit import bases
from sifkit.core.errors import SifkitError
from sifkit.core.releases import major_minor
from sifkit.lockfile.base import BasePin
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.packages.prefix import ENVIRONMENT
from sifkit.packages.source.environment import BuildEnvironment
from sifkit.packages.staging import INTERPRETER_PACKAGES
from sifkit.segments import Tree
from sifkit.solver.conda import INSTALLERS, CondaResolver
from sifkit.solver.conflict import Conflict, name_of
from sifkit.solver.environment import Environment, SolverInputs, python_of
from sifkit.solver.installed import InstalledDistribution, distributions_in, parse_distribution
from sifkit.solver.pypi import PypiResolver
from sifkit.solver.uv import PipRequest, WheelPlatform
from sifkit.spec import Requirements
from sifkit.spec.model import Base

KEPT_FROM_A_BASE = ("torch", "torchvision", "torchaudio", "triton", "jax", "jaxlib", "tensorflow")


class Solver:
    def __init__(self, inputs: SolverInputs) -> None:
        self.inputs = inputs
        self.conda = CondaResolver(inputs)
        self._bases: dict[Base, tuple[BasePin, bases.BaseContents]] = {}

    def solve(self, requirements: Requirements, *, own_python: bool = False) -> Environment:
        """With `own_python`, use conda's Python even if the base has a suitable one."""
        base, contents, glibc = None, None, self.inputs.build.glibc
        if requirements.base:
            base, contents = self._base(requirements.base)
            glibc = contents.glibc
            if not own_python and (found := self._with_base_python(requirements, base, contents)):
                return found
        conda = self.conda.with_python(requirements, base, glibc)
        conda, pypi = self._add_pip(requirements, glibc, conda, retry=True)
        return Environment(python_of(conda)[0], glibc, conda, pypi, base, contents)

    def _base(self, base: Base) -> tuple[BasePin, bases.BaseContents]:
        if base not in self._bases:
            context, pin = self.inputs.context, self.inputs.earlier and self.inputs.earlier.base
            same = pin and base.dump() == {pin.kind: pin.source}
            if not (pin and same and bases.is_current(pin, context.folder)):
                pin = bases.pin(base, context, upgrade=self.inputs.upgrade)
            tree = Tree(context.segments.compression.block_size, bases.layers(pin, context))
            self._bases[base] = pin, bases.read_contents(tree, pin.variables)
        return self._bases[base]

    def _with_base_python(
        self, requirements: Requirements, base: BasePin, contents: bases.BaseContents
    ) -> Environment | None:
        """Use the base's Python, if the base has packages for it and the spec allows it."""
        python, glibc, present = contents.python, contents.glibc, contents.distributions
        if not python or all(item.from_os or item.name in INSTALLERS for item in present):
            return None
        if not python_matches(requirements.python, python.version):
            return None
        if (conda := self.conda.without_python(requirements, glibc)) is None:
            return None
        # These are in the folder that we install into, so another version would mix with them.
        in_place = {item.name for item in present if item.folder.startswith(f"{ENVIRONMENT}/")}
        if in_place and conda:
            return None
        installed = [
            item._replace(fixed=item.name in {*KEPT_FROM_A_BASE, *in_place} or "+" in item.version)
            for distribution in present
            if (item := parse_distribution(distribution.metadata))
        ]
        request = PipRequest(requirements, WheelPlatform(python.version, glibc), installed)
        pypi, minor = self._pip(request, conda), major_minor(python.version)
        solved = self.conda.tools([f"python {minor}.* *_cpython"], glibc, "interpreter")
        interpreter = tuple(pin for pin in solved if pin.name in INTERPRETER_PACKAGES)
        return Environment(minor, glibc, conda, pypi, base, contents, interpreter)

    def _add_pip(
        self, requirements: Requirements, glibc: str, conda: tuple[CondaPin, ...], *, retry: bool
    ) -> tuple[tuple[CondaPin, ...], tuple[PypiPin, ...]]:
        """Resolve the pip packages, and remove the conda packages that they replace."""
        if not requirements.pip:
            return conda, ()
        minor, version = python_of(conda)
        platform = WheelPlatform(version, glibc, free_threaded=minor.endswith("t"))
        request = PipRequest(requirements, platform, self._installed_by(conda, requirements))
        try:
            pypi = self._pip(request, conda)
        except Conflict as conflict:
            if retry:
                for other in self._other_conda_solutions(request, conflict):
                    with suppress(Conflict):
                        return self._add_pip(requirements, glibc, other, retry=False)
            raise
        names = {pin.name for pin in pypi}
        replaced = {item.provider for item in request.installed if item.name in names}
        return tuple(pin for pin in conda if pin.name not in replaced), pypi

    def _installed_by(
        self, conda: Sequence[CondaPin], requirements: Requirements
    ) -> list[InstalledDistribution]:
        """Conda's Python packages. pip may replace those that only pip itself needs."""
        needed = {name for pin in conda if pin.name not in INSTALLERS for name in pin.requires}
        asked = {name_of(spec) for spec in requirements.conda if spec != "pip"}
        spare = set() if requirements.explicit else {*INSTALLERS} - (needed - {"pip"}) - asked
        context = self.inputs.context
        found = context.gather(
            partial(distributions_in, pin, context) for pin in conda if "python" in pin.requires
        )
        unique = {item.name: item for items in found for item in items}
        return [item._replace(fixed=item.provider not in spare) for item in unique.values()]

    def _other_conda_solutions(
        self, request: PipRequest, conflict: Conflict
    ) -> Iterator[tuple[CondaPin, ...]]:
        """Solutions that may end a conflict with pip, such as an older numpy for pip's numba."""
        requirements, platform, _ = request
        causes = {item.name: item.provider for item in request.fixed_in(conflict.detail)}
        if not causes or requirements.explicit:
            return
        specs = [*requirements.conda, "pip", f"python =={platform.python}"]
        if self.inputs.earlier:  # Its pins may be the only cause.
            with suppress(Conflict):
                yield self.conda.solve(specs, requirements, platform.glibc, causes.values())
        with suppress(SifkitError):  # Ask conda for the versions that pip would choose.
            others = [item for item in request.installed if item.name not in causes]
            wanted = self._pip(request._replace(installed=others), ())
            pins = [f"{causes[pin.name]} =={pin.version}" for pin in wanted if pin.name in causes]
            yield self.conda.solve([*specs, *pins], requirements, platform.glibc)

    def _pip(self, request: PipRequest, conda: Sequence[CondaPin]) -> tuple[PypiPin, ...]:
        (requirements, platform, _), inputs = request, self.inputs

        def make_builder() -> BuildEnvironment:
            tools = self.conda.toolchain(conda, platform.minor, platform.glibc)
            return BuildEnvironment(
                platform.minor, conda, tools, requirements, inputs.before, inputs.context
            )

        return PypiResolver(inputs, request, make_builder).resolve() if requirements.pip else ()


def python_matches(wanted: str | None, version: str) -> bool:
    """Whether `version` meets a spec's `python`, such as "3.12" or ">=3.11"."""
    from rattler import Version, VersionSpec

    if wanted and wanted.replace(".", "").isdecimal():
        wanted += ".*"
    return not wanted or VersionSpec(wanted).matches(Version(version))
