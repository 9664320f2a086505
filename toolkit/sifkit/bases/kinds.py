"""What can be done with a base of any kind. Each kind's libraries load only when it is used."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from sifkit.bases.builder import BaseBuilder
from sifkit.context import BuildContext
from sifkit.lockfile.base import BasePin
from sifkit.segments import Segment
from sifkit.spec.model import Base


class BaseHandler(Protocol):
    """What the module named after each kind has as its `HANDLER`."""

    def pin(self, source: str, context: BuildContext, upgrade: bool) -> BasePin: ...

    def is_current(self, base_pin: BasePin, folder: Path) -> bool: ...

    def layers(self, base_pin: BasePin, context: BuildContext) -> list[Segment]: ...


def preflight(base_pin: BasePin) -> None:
    """Fail at once if this machine lacks the engine or the privileges to make it again."""
    if isinstance(handler := _handler(base_pin.kind), BaseBuilder):
        handler.preflight(base_pin.source)


def pin(base: Base, context: BuildContext, *, upgrade: bool = False) -> BasePin:
    """Settle what `base` means today. Commands that have run before run again on `upgrade`."""
    [(kind, source)] = base.dump().items()
    return _handler(kind).pin(source, context, upgrade)


def is_current(base_pin: BasePin, folder: Path) -> bool:
    """Whether the local files that it was made from are unchanged. Uses no network."""
    return _handler(base_pin.kind).is_current(base_pin, folder)


def layers(base_pin: BasePin, context: BuildContext) -> list[Segment]:
    """Its segments, lowest first. Those that are cached need no network, engine or local file."""
    return _handler(base_pin.kind).layers(base_pin, context)


def _handler(kind: str) -> BaseHandler:
    return cast(BaseHandler, import_module(f"sifkit.bases.{kind}").HANDLER)
