"""Solve one set of wishes: the base, then conda, then pip on top of what those two supply."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sifkit import bases
from sifkit.errors import SifkitError
from sifkit.locking.conflict import Conflict, Explainer, mentions, name_of
from sifkit.locking.model import Lock, Target
from sifkit.locking.pypi import PypiResolver
from sifkit.locking.supplied import Supplied, describe, supplied_by
from sifkit.locking.uv import Platform
from sifkit.packages.pins import CondaPin, PypiPin
from sifkit.packages.prefix import ENVIRONMENT
from sifkit.packages.source.bench import Bench
from sifkit.packages.source.toolchain import toolchain_specs
from sifkit.packages.staging import INTERPRETER_PACKAGES, closure
from sifkit.packages.supplier import Supplier
from sifkit.segments import Tree, Workshop
from sifkit.sites.compatibility import newest_cuda
from sifkit.sites.gpu import Gpus
from sifkit.spec import Wishes
from sifkit.spec.model import Base

if TYPE_CHECKING:
    from sifkit.locking.conda import CondaSolver

# When the spec leaves a choice: first the Python that most ML wheels are built for.
USUAL_PYTHONS = ("3.12", "3.13", "3.11", "3.10")
INSTALLERS = ("pip", "setuptools", "wheel", "packaging", "uv")
KEPT_FROM_A_BASE = ("torch", "torchvision", "torchaudio", "triton", "jax", "jaxlib", "tensorflow")


@dataclass(frozen=True)
class Environment:
    python: str
    conda: tuple[CondaPin, ...]
    pypi: tuple[PypiPin, ...]
    interpreter: tuple[CondaPin, ...] = ()
    base: bases.Pinned | None = None
    survey: bases.Survey | None = None

    def from_pypi(self, name: str) -> PypiPin | None:
        return next((pin for pin in self.pypi if pin.name == name), None)

    def holds(self, pattern: str) -> bool:
        """Whether the name of any package, the base's too if its Python is used, is `pattern`."""
        inherited = self.survey.distributions if self.survey and self.interpreter else ()
        names = (pin.name for pins in (self.conda, self.pypi, inherited) for pin in pins)
        return any(re.fullmatch(pattern, name) for name in names)


@dataclass
class Solver:
    target: Target
    wishes: Wishes  # As the user wrote them; `solve` is given variations on them.
    earlier: Lock | None
    before: datetime | None
    supplier: Supplier
    explainer: Explainer
    workshop: Workshop
    upgrade: bool = False
    _bases: dict[Base, tuple[bases.Pinned, bases.Survey]] = field(default_factory=dict)

    @property
    def gpus(self) -> Gpus | None:
        """The GPUs to build for, with the driver that the spec says they have."""
        gpus = None if self.wishes.gpu is False else self.target.gpus
        if gpus and gpus.vendor == "nvidia" and self.wishes.driver:
            return gpus.model_copy(update={"driver": self.wishes.driver})
        return gpus

    def solve(self, wishes: Wishes, *, own_python: bool = False) -> Environment:
        base, survey = self._base(wishes.base) if wishes.base else (None, None)
        glibc = survey.glibc if survey else self.target.build.glibc
        if survey and not own_python and (found := self._on_base_python(wishes, survey)):
            return Environment(
                found.python, found.conda, found.pypi, found.interpreter, base, survey
            )
        conda, pypi = self._with_pip(wishes, glibc, self._conda(wishes, glibc))
        return Environment(_python_of(conda)[0], conda, pypi, (), base, survey)

    def tools(self, specs: Sequence[str], glibc: str, role: str) -> tuple[CondaPin, ...]:
        """Solve sifkit's own choice of packages, for the lock's list named `role`."""
        keep: tuple[CondaPin, ...] = getattr(self.earlier, role, ())
        names = {name_of(spec) for spec in specs}
        unchanged = role == "system" and self._same("base")
        if not specs or (unchanged and _is_exactly(names, keep)):
            return keep if specs else ()
        return self._conda_solver.solve(specs, self._machine(glibc), keep=keep)

    def toolchain(self, conda: Sequence[CondaPin], python: str, glibc: str) -> tuple[CondaPin, ...]:
        """What builds sources for `conda`: compilers or, if the base brings Python, one like it."""
        like_the_bases = [f"python {python}.* *_cpython"]
        specs = toolchain_specs(conda, glibc) if _has_python(conda) else like_the_bases
        return self.tools(specs, glibc, "toolchain")

    def python_allows(self, wish: str | None, version: str) -> bool:
        from rattler import Version, VersionSpec

        fuzzy = wish and wish.replace(".", "").isdecimal()
        return not wish or VersionSpec(f"{wish}.*" if fuzzy else wish).matches(Version(version))

    def conda_without_python(self, wishes: Wishes, glibc: str) -> tuple[CondaPin, ...] | None:
        """The spec's conda packages, or None if any of them needs conda's Python."""
        specs = [spec for spec in wishes.conda if name_of(spec) not in INSTALLERS]
        if wishes.explicit:
            return None
        pins = self._solve(specs, wishes, glibc) if specs else ()
        return None if any(pin.name == "python" for pin in pins) else pins

    def _base(self, wish: Base) -> tuple[bases.Pinned, bases.Survey]:
        if wish not in self._bases:
            pinned, folder = self.earlier and self.earlier.base, self.supplier.folder
            same = pinned and wish.dump() == {pinned.kind: pinned.source}
            if not (pinned and same and bases.is_current(pinned, folder)):
                pinned = bases.pin(wish, folder, self.workshop, upgrade=self.upgrade)
            layers = bases.layers(pinned, folder, self.workshop)
            tree = Tree(self.workshop.packer.block_size, layers)
            self._bases[wish] = pinned, bases.survey(tree, pinned.variables)
        return self._bases[wish]

    def _on_base_python(self, wishes: Wishes, survey: bases.Survey) -> Environment | None:
        """Use the base's Python if its maker installed packages for it, and the spec allows."""
        python, present = survey.python, survey.distributions
        if not python or all(item.from_os or item.name in INSTALLERS for item in present):
            return None
        if not self.python_allows(wishes.python, python.version):
            return None
        if (conda := self.conda_without_python(wishes, survey.glibc)) is None:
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
        pypi = self._pip(wishes, Platform(python.version, survey.glibc), supplied, conda)
        minor = ".".join(python.version.split(".")[:2])
        solved = self.tools([f"python {minor}.* *_cpython"], survey.glibc, "interpreter")
        interpreter = tuple(pin for pin in solved if pin.name in INTERPRETER_PACKAGES)
        return Environment(minor, conda, pypi, interpreter)

    def _conda(self, wishes: Wishes, glibc: str) -> tuple[CondaPin, ...]:
        kept = self.earlier.conda if self.earlier else ()
        whole = {name for pin in kept for name in pin.requires} <= {pin.name for pin in kept}
        inputs = ("python", "channels", "conda", "explicit", "base", "gpu", "driver")
        as_written = (wishes.python, wishes.conda) == (self.wishes.python, self.wishes.conda)
        base = self._bases[wishes.base][0] if wishes.base else None
        same_base = self.earlier and self.earlier.base == base
        if as_written and same_base and self._same(*inputs) and whole and _has_python(kept):
            return kept
        if wishes.explicit:
            pin = self._conda_solver.pin_address
            listed = self.workshop.gather(partial(pin, url) for url in wishes.explicit)
            if not wishes.conda and _has_python(listed):
                return tuple(sorted(listed, key=lambda pin: pin.name))
            exact = [f"{pin.name} =={pin.version} {pin.build}" for pin in listed]
            channels = (*wishes.channels, *(pin.channel for pin in listed))
            wishes = wishes.model_copy(
                update={"conda": (*wishes.conda, *exact), "channels": channels}
            )
        wish = wishes.python or ""
        specs = [*wishes.conda, "pip", f"python{'=' if wish[:1].isdigit() else ' '}{wish}".strip()]
        usual = [_python_of(kept)[0].rstrip("t")] if _has_python(kept) else []
        for minor in () if wish[:1].isdigit() else (*usual, *USUAL_PYTHONS):
            try:
                return self._solve([*specs, f"python={minor}"], wishes, glibc)
            except Conflict:
                continue
        return self._solve(specs, wishes, glibc)

    def _with_pip(
        self, wishes: Wishes, glibc: str, conda: tuple[CondaPin, ...], *, retry: bool = True
    ) -> tuple[tuple[CondaPin, ...], tuple[PypiPin, ...]]:
        """Resolve pip's packages, and leave out those of conda's that they replace."""
        if not wishes.pip:
            return conda, ()
        supplied = self._supplied(wishes, conda)
        minor, version = _python_of(conda)
        platform = Platform(version, glibc, free_threaded=minor.endswith("t"))
        try:
            pypi = self._pip(wishes, platform, supplied, conda)
        except Conflict as conflict:
            for moved in self._give_way(wishes, platform, supplied, conflict) if retry else ():
                with suppress(Conflict):
                    return self._with_pip(wishes, glibc, moved, retry=False)
            raise
        names = {pin.name for pin in pypi}
        replaced = {item.provider for item in supplied if item.name in names}
        return tuple(pin for pin in conda if pin.name not in replaced), pypi

    def _supplied(self, wishes: Wishes, conda: Sequence[CondaPin]) -> list[Supplied]:
        """Conda's Python packages. Those that are there only to serve pip may be replaced."""
        needed = {name for pin in conda if pin.name not in INSTALLERS for name in pin.requires}
        asked = {name_of(spec) for spec in wishes.conda if spec != "pip"}
        spare = set() if wishes.explicit else {*INSTALLERS} - (needed - {"pip"}) - asked
        found = self.workshop.gather(
            partial(supplied_by, pin, self.supplier) for pin in conda if "python" in pin.requires
        )
        unique = {item.name: item for items in found for item in items}
        return [item._replace(fixed=item.provider not in spare) for item in unique.values()]

    def _give_way(
        self, wishes: Wishes, platform: Platform, supplied: Sequence[Supplied], conflict: Conflict
    ) -> Iterator[tuple[CondaPin, ...]]:
        """Other conda solutions that pip may accept, as when numba needs an older numpy."""
        blamed = {s.name: s for s in supplied if s.fixed and mentions(conflict.detail, s.name)}
        if not blamed or wishes.explicit:
            return
        specs = [*wishes.conda, "pip", f"python =={platform.python}"]
        with suppress(Conflict):  # Perhaps only an earlier lock's pins are in the way.
            if self.earlier:
                yield self._solve(
                    specs, wishes, platform.glibc, {s.provider for s in blamed.values()}
                )
        with suppress(SifkitError):
            wanted = self._pip(wishes, platform, [s for s in supplied if s.name not in blamed])
            pins = [f"{blamed[p.name].provider} =={p.version}" for p in wanted if p.name in blamed]
            yield self._solve([*specs, *pins], wishes, platform.glibc)

    def _pip(
        self,
        wishes: Wishes,
        platform: Platform,
        supplied: Sequence[Supplied],
        conda: Sequence[CondaPin] = (),
    ) -> tuple[PypiPin, ...]:
        def bench() -> Bench:
            python, scratch = platform.minor, self.workshop.scratch
            tools = self.toolchain(conda, python, platform.glibc)
            return Bench(python, conda, tools, wishes, self.before, self.supplier, scratch)

        earlier = self.earlier.pypi if self.earlier else ()
        resolver = PypiResolver(
            self.supplier, self.explainer, self.workshop, earlier, self.before, bench
        )
        return resolver.resolve(wishes, platform, supplied) if wishes.pip else ()

    def _solve(
        self, specs: Sequence[str], wishes: Wishes, glibc: str, forget: Container[str] = ()
    ) -> tuple[CondaPin, ...]:
        kept = self.earlier.conda if self.earlier else ()
        return self._conda_solver.solve(
            specs,
            self._machine(glibc),
            channels=wishes.channels,
            keep=[pin for pin in kept if pin.name not in forget],
            before=self.before,
        )

    def _machine(self, glibc: str) -> list[tuple[str, str, str]]:
        build = self.target.build
        machine = [("__unix", "0", "0"), ("__linux", build.linux, "0"), ("__glibc", glibc, "0")]
        machine.append(("__archspec", "1", build.cpu))
        if self.gpus and self.gpus.driver:
            machine.append(("__cuda", ".".join(map(str, newest_cuda(self.gpus.driver))), "0"))
        return machine

    def _same(self, *keys: str) -> bool:
        """Whether the earlier lock was made for this target, and these of the same wishes."""
        if not self.earlier or self.earlier.target != self.target:
            return False
        old = self.earlier.wishes
        return all(getattr(old, key) == getattr(self.wishes, key) for key in keys)

    @cached_property
    def _conda_solver(self) -> "CondaSolver":
        from sifkit.locking.conda import CondaSolver

        return CondaSolver(self.supplier, self.explainer)


def _has_python(pins: Iterable[CondaPin]) -> bool:
    return any(pin.name == "python" for pin in pins)


def _python_of(pins: Iterable[CondaPin]) -> tuple[str, str]:
    """The name of Python's folder in lib/, less "python", and its whole version."""
    python = next(pin for pin in pins if pin.name == "python")
    minor = ".".join(python.version.split(".")[:2])
    return minor + (
        "t" if python.build.endswith(f"cp{minor.replace('.', '')}t") else ""
    ), python.version


def _is_exactly(names: set[str], pins: Sequence[CondaPin]) -> bool:
    """Whether `pins` are the named packages and what they require, no more and no less."""
    return names <= {name_of(pin.name) for pin in pins} and len(pins) == len(
        closure([pin.name for pin in pins if name_of(pin.name) in names], pins)
    )
