"""What an image is made of, in the order in which later parts win."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sifkit.context import BuildContext
from sifkit.lockfile import Lock
from sifkit.lockfile.model import FilePin, end_of
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.packages import local
from sifkit.packages.archive import CondaArchive
from sifkit.packages.bytecode import Bytecode
from sifkit.packages.conda import install_conda
from sifkit.packages.fetcher import PackageFetcher, changed_since_locked
from sifkit.packages.prefix import ENVIRONMENT, SYSTEM, SYSTEM_FOLDERS, Prefix
from sifkit.packages.staging import INTERPRETER_PACKAGES, stage_interpreter
from sifkit.packages.wheel import install_wheel
from sifkit.segments import Sink
from sifkit.segments.writer import SegmentWriter
from sifkit.sites.compatibility import release

if TYPE_CHECKING:
    from sifkit.packages.source.builder import SourceBuilder

OLDEST_WITH_BYTECODE = (3, 7)  # Older Pythons have another header.


@dataclass(frozen=True)
class Part:
    """One segment to be."""

    kind: Literal["base", "conda", "pypi", "files"]
    name: str
    version: str
    size: int  # Of the download, where it is known.
    inputs: object
    fill: Callable[[SegmentWriter], None]

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()


class Parts:
    """The parts of a lock, less the layers of a foreign base."""

    def __init__(self, lock: Lock, context: BuildContext) -> None:
        self._lock, self._context, self._fetcher = lock, context, PackageFetcher(context)
        self._prefix = Prefix(ENVIRONMENT, lock.python)
        self._pythons = lock.interpreter or lock.conda
        self._compiler = [p.sha256 for p in self._pythons if p.name in INTERPRETER_PACKAGES]
        self._staging, self._staged = threading.Lock(), list[Path]()

    def __iter__(self) -> Iterator[Part]:
        for pin in self._lock.system:
            fill = partial(self._system, pin)
            yield Part("base", pin.name, pin.version, pin.size, [SYSTEM, pin.sha256], fill)
        for pin in self._lock.conda:
            python = [self._prefix.python, *self._compiler] if pin.uses_python else []
            inputs: object = [ENVIRONMENT, pin.sha256, python]
            yield Part("conda", pin.name, pin.version, pin.size, inputs, partial(self._conda, pin))
        for wheel in self._lock.pypi:
            inputs = [ENVIRONMENT, wheel.sha256, wheel.file, self._prefix.python, self._compiler]
            if not wheel.is_wheel:
                inputs = [inputs, self._builder.inputs(wheel)]
            fill = partial(self._wheel, wheel)
            yield Part("pypi", wheel.name, wheel.version, wheel.size, inputs, fill)
        for copy in self._lock.files:
            fill = partial(self._files, copy)
            yield Part("files", copy.target, "", 0, [self._place(copy), copy.sha256], fill)

    def _system(self, pin: CondaPin, sink: Sink) -> None:
        install_conda(CondaArchive(self._fetcher.conda(pin)), Prefix(SYSTEM, ""), sink)

    def _conda(self, pin: CondaPin, sink: Sink) -> None:
        bytecode = self._bytecode(sink) if pin.uses_python else None
        install_conda(CondaArchive(self._fetcher.conda(pin)), self._prefix, sink, bytecode)
        if bytecode:
            bytecode.finish()

    def _wheel(self, pin: PypiPin, sink: Sink) -> None:
        bytecode, built = self._bytecode(sink), None if pin.is_wheel else self._builder.build(pin)
        path, name = (built.path, built.file) if built else (self._fetcher.pypi(pin), pin.file)
        install_wheel(path, name or "", self._prefix, sink, bytecode)
        if bytecode:
            bytecode.finish()

    @cached_property
    def _builder(self) -> "SourceBuilder":
        from sifkit.packages.source.builder import SourceBuilder
        from sifkit.packages.source.environment import BuildEnvironment

        lock = self._lock
        packages = lock.python, lock.conda, lock.toolchain
        bench = BuildEnvironment(*packages, lock.requirements, end_of(lock.as_of), self._context)
        return SourceBuilder(bench, {pin.name: pin for pin in lock.pypi if pin.is_wheel})

    def _files(self, copy: FilePin, sink: Sink) -> None:
        source = self._context.folder / copy.source
        if source.exists():
            local.copy(source, self._place(copy), sink)
        if not source.exists() or local.digest(source) != copy.sha256:  # Last: it may be edited.
            raise changed_since_locked(source)

    def _place(self, copy: FilePin) -> str:
        """The default base's /bin and the like are links, which are made last."""
        for link, folder in () if self._lock.base else SYSTEM_FOLDERS.items():
            if f"{copy.target}/".startswith(f"{link}/"):
                return folder + copy.target.removeprefix(link)
        return copy.target

    def _bytecode(self, sink: Sink) -> Bytecode | None:
        if release(self._lock.python) < OLDEST_WITH_BYTECODE:
            return None
        return Bytecode(sink, self._prefix, self._interpreter, self._context.pool)

    def _interpreter(self) -> Path:
        with self._staging:
            if not self._staged:
                folder, python = self._context.scratch / "python", self._lock.python
                self._staged.append(stage_interpreter(self._pythons, folder, python, self._context))
        return self._staged[0]
