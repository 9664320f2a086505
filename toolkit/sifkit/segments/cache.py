"""Find a segment in the cache, or pack it."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from sifkit.core import cache
from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.files import atomic_output
from sifkit.core.version import LAYOUT
from sifkit.lockfile.compression import CompressionSettings
from sifkit.segments.segment import Segment, seal
from sifkit.segments.writer import SegmentWriter


@dataclass(frozen=True)
class SegmentCache:
    folder: Path
    compression: CompressionSettings
    pool: Executor

    def path_for(self, inputs: object) -> Path:
        return self.folder / cache.key(LAYOUT, self.compression.dump(), inputs)

    def get(self, name: str, inputs: object, fill: Callable[[SegmentWriter], None]) -> Segment:
        """The segment that `fill` writes. `inputs` is JSON that decides every byte of it."""
        path = self.path_for(inputs)
        if segment := Segment.load(name, path):
            cache.touch(path)
            return segment
        path.unlink(missing_ok=True)
        # Two source builds can differ, and another process may be linking the first already.
        with atomic_output(path, sync=False, replace=False) as file:
            writer = SegmentWriter(
                file, self.pool, self.compression.block_size, self.compression.level
            )
            try:
                fill(writer)
            except FormatError as error:
                raise FormatError(f"cannot pack {name}: {error}", hint=error.hint) from None
            seal(writer, file, path.name)
        if segment := Segment.load(name, path):
            return segment
        raise SifkitError(
            f"{path} did not read back as it was written",
            hint="check that disk, or set SIFKIT_CACHE_DIR to another",
        )
