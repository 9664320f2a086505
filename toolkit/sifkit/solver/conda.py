"""Choose the conda packages of a lock: the user's, and the tools that sifkit adds."""

from collections.abc import Container, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sifkit.lockfile.base import BasePin
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.source.toolchain import toolchain_specs
from sifkit.packages.staging import closure
from sifkit.solver.conflict import Conflict, name_of
from sifkit.solver.environment import SolverInputs, has_python, python_of
from sifkit.spec import Requirements

if TYPE_CHECKING:
    from sifkit.solver.rattler import Rattler

# Tried in order when the spec names no exact Python. Most ML wheels are built for the first.
USUAL_PYTHONS = ("3.12", "3.13", "3.11", "3.10")
INSTALLERS = ("pip", "setuptools", "wheel", "packaging", "uv")
CONDA_KEYS = ("python", "channels", "conda", "explicit", "base", "gpu", "driver")


class CondaResolver:
    def __init__(self, inputs: SolverInputs) -> None:
        self._inputs = inputs
        self._earlier = inputs.earlier.conda if inputs.earlier else ()

    def with_python(
        self, requirements: Requirements, base: BasePin | None, glibc: str
    ) -> tuple[CondaPin, ...]:
        """The spec's conda packages, with Python and pip."""
        if self._can_keep_earlier(requirements, base):
            return self._earlier
        if requirements.explicit:
            pin_url = self._rattler.pin_url
            listed = self._inputs.context.gather(partial(pin_url, u) for u in requirements.explicit)
            if not requirements.conda and has_python(listed):
                return tuple(sorted(listed, key=lambda pin: pin.name))
            exact = [f"{pin.name} =={pin.version} {pin.build}" for pin in listed]
            channels = (*requirements.channels, *(pin.channel for pin in listed))
            requirements = requirements.model_copy(
                update={"conda": (*requirements.conda, *exact), "channels": channels}
            )
        python = requirements.python or ""
        if python[:1].isdigit():
            return self.solve([*requirements.conda, "pip", f"python={python}"], requirements, glibc)
        specs = [*requirements.conda, "pip", f"python {python}".strip()]
        earlier = [python_of(self._earlier)[0].rstrip("t")] if has_python(self._earlier) else []
        for minor in (*earlier, *USUAL_PYTHONS):
            with suppress(Conflict):
                return self.solve([*specs, f"python={minor}"], requirements, glibc)
        return self.solve(specs, requirements, glibc)

    def without_python(self, requirements: Requirements, glibc: str) -> tuple[CondaPin, ...] | None:
        """The spec's conda packages, or None if any of them needs conda's Python."""
        if requirements.explicit:
            return None
        specs = [spec for spec in requirements.conda if name_of(spec) not in INSTALLERS]
        pins = self.solve(specs, requirements, glibc) if specs else ()
        return None if has_python(pins) else pins

    def tools(self, specs: Sequence[str], glibc: str, section: str) -> tuple[CondaPin, ...]:
        """Solve packages that sifkit adds itself. `section` names their list in the lock."""
        if not specs:
            return ()
        keep: tuple[CondaPin, ...] = getattr(self._inputs.earlier, section, ())
        if section == "system" and self._inputs.is_unchanged("base") and _is_exactly(specs, keep):
            return keep
        return self._rattler.solve(specs, glibc, keep=keep)

    def toolchain(self, conda: Sequence[CondaPin], python: str, glibc: str) -> tuple[CondaPin, ...]:
        """Tools to build sources with: compilers, or a Python like the base's if that is used."""
        like_the_base = [f"python {python}.* *_cpython"]
        specs = toolchain_specs(conda, glibc) if has_python(conda) else like_the_base
        return self.tools(specs, glibc, "toolchain")

    def solve(
        self, specs: Sequence[str], wanted: Requirements, glibc: str, unpin: Container[str] = ()
    ) -> tuple[CondaPin, ...]:
        """Solve with the channels of `wanted`. Keep the earlier pins, except those in `unpin`."""
        keep = [pin for pin in self._earlier if pin.name not in unpin]
        return self._rattler.solve(specs, glibc, wanted.channels, keep, self._inputs.before)

    def _can_keep_earlier(self, requirements: Requirements, base: BasePin | None) -> bool:
        earlier, written = self._inputs.earlier, self._inputs.requirements
        if not (earlier and earlier.base == base and self._inputs.is_unchanged(*CONDA_KEYS)):
            return False
        if (requirements.python, requirements.conda) != (written.python, written.conda):
            return False
        # The earlier list lacks the packages that pip replaced, so it may be incomplete.
        required = {name for pin in earlier.conda for name in pin.requires}
        return required | {"python"} <= {pin.name for pin in earlier.conda}

    @cached_property
    def _rattler(self) -> "Rattler":
        from sifkit.solver.rattler import Rattler  # Slow to import, and often not needed.

        return Rattler(self._inputs)


def _is_exactly(specs: Sequence[str], pins: Sequence[CondaPin]) -> bool:
    """Whether `pins` are the packages of `specs` and their dependencies, and nothing else."""
    names = set(map(name_of, specs))
    named = [pin.name for pin in pins if name_of(pin.name) in names]
    return names == set(map(name_of, named)) and len(pins) == len(closure(named, pins))
