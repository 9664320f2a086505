"""Makes the segments that the cache lacks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from sifkit.core import cache
from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.files import atomic_output
from sifkit.core.process import CORES
from sifkit.core.version import LAYOUT
from sifkit.lockfile.compression import CompressionSettings
from sifkit.net import Downloader
from sifkit.segments.segment import Segment, seal
from sifkit.segments.writer import SegmentWriter

T = TypeVar("T")

# Each package in flight holds some tens of megabytes, and most of its work is in `pool`.
PACKAGES_AT_ONCE = min(CORES + 2, 8)


@dataclass(frozen=True)
class Workshop:
    packer: CompressionSettings
    downloader: Downloader
    pool: ThreadPoolExecutor  # For work that keeps a core busy, and waits for no other.
    scratch: Path
    shelf: Path  # Where segments are kept.

    @classmethod
    @contextmanager
    def open(
        cls, packer: CompressionSettings, downloader: Downloader, *, fresh: bool = False
    ) -> Iterator[Self]:
        """With `fresh`, no cached segment is trusted, and none outlives the block."""
        with cache.scratch() as scratch, ThreadPoolExecutor(CORES) as pool:
            shelf = scratch if fresh else cache.folder("segments")
            yield cls(packer, downloader, pool, scratch, shelf)

    @property
    def is_fresh(self) -> bool:
        return self.shelf == self.scratch

    def place(self, inputs: object) -> Path:
        return self.shelf / cache.key(LAYOUT, self.packer.dump(), inputs)

    def segment(self, name: str, inputs: object, fill: Callable[[SegmentWriter], None]) -> Segment:
        """The segment that `fill` writes. `inputs` is JSON that decides every byte of it."""
        path = self.place(inputs)
        if segment := Segment.load(name, path):
            cache.touch(path)
            return segment
        path.unlink(missing_ok=True)
        # Two source builds can differ, and another process may be linking the first already.
        with atomic_output(path, sync=False, replace=False) as file:
            writer = SegmentWriter(file, self.pool, self.packer.block_size, self.packer.level)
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

    def gather(self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Run jobs side by side, so that downloads overlap packing. The first failure stops all."""
        threads = ThreadPoolExecutor(PACKAGES_AT_ONCE)
        try:
            futures = [threads.submit(job) for job in jobs]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        except BaseException:
            # Running jobs stop when they next ask for a core or receive a byte.
            self.downloader.cancel()
            self.pool.shutdown(wait=False, cancel_futures=True)
            raise
        finally:
            threads.shutdown(cancel_futures=True)
