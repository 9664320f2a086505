"""Decide what to ask conda for: the environment, and the lists that sifkit adds to a lock."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sifkit.lockfile.base import BasePin
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.source.toolchain import toolchain_specs
from sifkit.packages.staging import closure
from sifkit.sites.compatibility import newest_cuda
from sifkit.solver.conflict import Conflict, name_of
from sifkit.solver.environment import SolverInputs, has_python, python_of
from sifkit.spec import Requirements

if TYPE_CHECKING:
    from sifkit.solver.conda import CondaSolver

# When the spec leaves a choice: first the Python that most ML wheels are built for.
USUAL_PYTHONS = ("3.12", "3.13", "3.11", "3.10")
INSTALLERS = ("pip", "setuptools", "wheel", "packaging", "uv")


@dataclass
class CondaLists:
    inputs: SolverInputs

    def with_python(
        self, requirements: Requirements, base: BasePin | None, glibc: str
    ) -> tuple[CondaPin, ...]:
        """The spec's conda packages, Python and pip; unchanged wishes keep the earlier pins."""
        kept = self.inputs.earlier.conda if self.inputs.earlier else ()
        whole = {name for pin in kept for name in pin.requires} <= {pin.name for pin in kept}
        keys = ("python", "channels", "conda", "explicit", "base", "gpu", "driver")
        as_written = (requirements.python, requirements.conda) == (
            self.inputs.requirements.python,
            self.inputs.requirements.conda,
        )
        same_base = self.inputs.earlier and self.inputs.earlier.base == base
        if (
            as_written
            and same_base
            and self.inputs.is_unchanged(*keys)
            and whole
            and has_python(kept)
        ):
            return kept
        if requirements.explicit:
            pin = self._solver.pin_address
            listed = self.inputs.context.gather(partial(pin, url) for url in requirements.explicit)
            if not requirements.conda and has_python(listed):
                return tuple(sorted(listed, key=lambda pin: pin.name))
            exact = [f"{pin.name} =={pin.version} {pin.build}" for pin in listed]
            channels = (*requirements.channels, *(pin.channel for pin in listed))
            requirements = requirements.model_copy(
                update={"conda": (*requirements.conda, *exact), "channels": channels}
            )
        wish = requirements.python or ""
        specs = [
            *requirements.conda,
            "pip",
            f"python{'=' if wish[:1].isdigit() else ' '}{wish}".strip(),
        ]
        usual = [python_of(kept)[0].rstrip("t")] if has_python(kept) else []
        for minor in () if wish[:1].isdigit() else (*usual, *USUAL_PYTHONS):
            try:
                return self.solve([*specs, f"python={minor}"], requirements, glibc)
            except Conflict:
                continue
        return self.solve(specs, requirements, glibc)

    def without_python(self, requirements: Requirements, glibc: str) -> tuple[CondaPin, ...] | None:
        """The spec's conda packages, or None if any of them needs conda's Python."""
        specs = [spec for spec in requirements.conda if name_of(spec) not in INSTALLERS]
        if requirements.explicit:
            return None
        pins = self.solve(specs, requirements, glibc) if specs else ()
        return None if any(pin.name == "python" for pin in pins) else pins

    def tools(self, specs: Sequence[str], glibc: str, role: str) -> tuple[CondaPin, ...]:
        """Solve sifkit's own choice of packages, for the lock's list named `role`."""
        keep: tuple[CondaPin, ...] = getattr(self.inputs.earlier, role, ())
        names = {name_of(spec) for spec in specs}
        unchanged = role == "system" and self.inputs.is_unchanged("base")
        if not specs or (unchanged and _is_exactly(names, keep)):
            return keep if specs else ()
        return self._solver.solve(specs, self._machine(glibc), keep=keep)

    def toolchain(self, conda: Sequence[CondaPin], python: str, glibc: str) -> tuple[CondaPin, ...]:
        """What builds sources for `conda`: compilers or, if the base brings Python, one like it."""
        like_the_bases = [f"python {python}.* *_cpython"]
        specs = toolchain_specs(conda, glibc) if has_python(conda) else like_the_bases
        return self.tools(specs, glibc, "toolchain")

    def solve(
        self,
        specs: Sequence[str],
        requirements: Requirements,
        glibc: str,
        forget: Container[str] = (),
    ) -> tuple[CondaPin, ...]:
        kept = self.inputs.earlier.conda if self.inputs.earlier else ()
        return self._solver.solve(
            specs,
            self._machine(glibc),
            channels=requirements.channels,
            keep=[pin for pin in kept if pin.name not in forget],
            before=self.inputs.before,
        )

    def _machine(self, glibc: str) -> list[tuple[str, str, str]]:
        build = self.inputs.target.build
        machine = [("__unix", "0", "0"), ("__linux", build.linux, "0"), ("__glibc", glibc, "0")]
        machine.append(("__archspec", "1", build.cpu))
        if self.inputs.gpus and self.inputs.gpus.driver:
            machine.append(
                ("__cuda", ".".join(map(str, newest_cuda(self.inputs.gpus.driver))), "0")
            )
        return machine

    @cached_property
    def _solver(self) -> "CondaSolver":
        from sifkit.solver.conda import CondaSolver

        return CondaSolver(self.inputs.context, self.inputs.formatter)


def _is_exactly(names: set[str], pins: Sequence[CondaPin]) -> bool:
    """Whether `pins` are the named packages and what they require, no more and no less."""
    return names <= {name_of(pin.name) for pin in pins} and len(pins) == len(
        closure([pin.name for pin in pins if name_of(pin.name) in names], pins)
    )
