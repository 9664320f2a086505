"""What can be done with a base of any kind. Each kind's libraries load only when it is used."""

from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from sifkit.bases.builder import BaseBuilder
from sifkit.context import BuildContext
from sifkit.lockfile.base import BasePin
from sifkit.segments import Segment
from sifkit.spec.model import Base


class Handler(Protocol):
    """What the module named after each kind has as its `HANDLER`."""

    def pin(self, source: str, context: BuildContext, upgrade: bool) -> BasePin: ...

    def is_current(self, pinned: BasePin, folder: Path) -> bool: ...

    def layers(self, pinned: BasePin, context: BuildContext) -> list[Segment]: ...


def preflight(pinned: BasePin) -> None:
    """Fail at once if this machine lacks the engine or the privileges to make it again."""
    if isinstance(handler := _handler(pinned.kind), BaseBuilder):
        handler.preflight(pinned.source)


def pin(base: Base, context: BuildContext, *, upgrade: bool = False) -> BasePin:
    """Settle what `base` means today. Commands that have run before run again on `upgrade`."""
    [(kind, source)] = base.dump().items()
    return _handler(kind).pin(source, context, upgrade)


def is_current(pinned: BasePin, folder: Path) -> bool:
    """Whether the local files that it was made from are unchanged. Uses no network."""
    return _handler(pinned.kind).is_current(pinned, folder)


def layers(pinned: BasePin, context: BuildContext) -> list[Segment]:
    """Its segments, lowest first. Those that are cached need no network, engine or local file."""
    return _handler(pinned.kind).layers(pinned, context)


def _handler(kind: str) -> Handler:
    return cast(Handler, import_module(f"sifkit.bases.{kind}").HANDLER)
