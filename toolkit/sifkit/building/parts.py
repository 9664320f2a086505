"""Plan a segment for each pin of a lock: its key in the cache, and how to write its files."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from sifkit.context import BuildContext
from sifkit.core.releases import release
from sifkit.imagefile.segment_info import SegmentInfo, pinned_segments
from sifkit.lockfile import Lock
from sifkit.lockfile.model import FilePin, end_of
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.lockfile.staleness import require_unchanged
from sifkit.packages import local
from sifkit.packages.archive import CondaArchive
from sifkit.packages.bytecode import Bytecode
from sifkit.packages.conda import install_conda
from sifkit.packages.fetcher import PackageFetcher
from sifkit.packages.prefix import ENVIRONMENT, SYSTEM, SYSTEM_FOLDERS, Prefix
from sifkit.packages.staging import INTERPRETER_PACKAGES, stage_interpreter
from sifkit.packages.wheel import install_wheel
from sifkit.segments import Sink
from sifkit.segments.cache import WriteFiles

if TYPE_CHECKING:
    from sifkit.packages.source.builder import SourceBuilder

OLDEST_WITH_BYTECODE = (3, 7)  # Older Pythons use a different header in .pyc files.


@dataclass(frozen=True, eq=False)
class Part:
    """A segment that may not be packed yet."""

    info: SegmentInfo
    size: int  # The size of the download, or 0 if that is unknown.
    inputs: object  # Everything that decides the segment's bytes.
    write: WriteFiles


class Parts:
    """The parts for all pins of a lock. The layers of a base image are packed in `bases`."""

    def __init__(self, lock: Lock, context: BuildContext) -> None:
        self._lock, self._context, self._fetcher = lock, context, PackageFetcher(context)
        self._prefix = Prefix(ENVIRONMENT, lock.python)
        self._pythons = lock.interpreter or lock.conda
        self._compiler = [p.sha256 for p in self._pythons if p.name in INTERPRETER_PACKAGES]
        self._staging, self._staged = threading.Lock(), list[Path]()

    def __iter__(self) -> Iterator[Part]:
        for info in pinned_segments(self._lock):
            inputs: object
            match pin := info.pin:
                case CondaPin() if info.kind == "system":
                    yield Part(info, pin.size, [SYSTEM, pin.sha256], partial(self._system, pin))
                case CondaPin():
                    python = [self._lock.python, *self._compiler] if pin.uses_python else []
                    inputs = [ENVIRONMENT, pin.sha256, python]
                    yield Part(info, pin.size, inputs, partial(self._conda, pin))
                case PypiPin():
                    inputs = [ENVIRONMENT, pin.sha256, pin.file, self._lock.python, self._compiler]
                    if not pin.is_wheel:
                        inputs = [inputs, self._builder.inputs(pin)]
                    yield Part(info, pin.size, inputs, partial(self._wheel, pin))
                case FilePin():
                    yield Part(info, 0, [self._target(pin), pin.sha256], partial(self._files, pin))

    def _system(self, pin: CondaPin, sink: Sink) -> None:
        install_conda(CondaArchive(self._fetcher.conda(pin)), Prefix(SYSTEM, ""), sink)

    def _conda(self, pin: CondaPin, sink: Sink) -> None:
        bytecode = self._bytecode(sink) if pin.uses_python else None
        install_conda(CondaArchive(self._fetcher.conda(pin)), self._prefix, sink, bytecode)
        if bytecode:
            bytecode.finish()

    def _wheel(self, pin: PypiPin, sink: Sink) -> None:
        built = None if pin.is_wheel else self._builder.build(pin)
        path, name = (built.path, built.file) if built else (self._fetcher.pypi(pin), pin.file)
        bytecode = self._bytecode(sink)
        install_wheel(path, name or "", self._prefix, sink, bytecode)
        if bytecode:
            bytecode.finish()

    @cached_property
    def _builder(self) -> "SourceBuilder":
        from sifkit.packages.source.builder import SourceBuilder
        from sifkit.packages.source.environment import BuildEnvironment

        lock = self._lock
        packages = lock.python, lock.conda, lock.toolchain
        build = BuildEnvironment(*packages, lock.requirements, end_of(lock.as_of), self._context)
        return SourceBuilder(build, {pin.name: pin for pin in lock.pypi if pin.is_wheel})

    def _files(self, copy: FilePin, sink: Sink) -> None:
        source = self._context.folder / copy.source
        if source.exists():
            local.copy(source, self._target(copy), sink)
        require_unchanged(copy, self._context.folder)  # After the copy, to catch edits during it.

    def _target(self, copy: FilePin) -> str:
        """In the default base, /bin and some others become links later. Use their targets."""
        for link, folder in SYSTEM_FOLDERS.items():
            if not self._lock.base and f"{copy.target}/".startswith(f"{link}/"):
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
