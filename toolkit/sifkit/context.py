"""The resources that locking, building and reproducing share."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from sifkit.core import cache
from sifkit.core.errors import fill_address
from sifkit.core.machine import core_count
from sifkit.image.segments import SegmentCache
from sifkit.lockfile.model import CompressionSettings
from sifkit.net.download import Downloader
from sifkit.net.git import git_timeouts
from sifkit.net.mirrors import MirrorSettings, read_settings
from sifkit.net.public import public_indexes
from sifkit.net.settings import NetworkSettings

T = TypeVar("T")


@dataclass(frozen=True)
class BuildContext:
    folder: Path  # The spec's folder. Local paths in the spec and the lock are relative to it.
    settings: MirrorSettings
    downloader: Downloader
    segments: SegmentCache
    pool: ThreadPoolExecutor  # One thread per core. Its tasks must not wait for each other.
    scratch: Path
    fresh: bool  # Reuse nothing that an earlier build made, and keep nothing for a later one.

    @classmethod
    @contextmanager
    def open(
        cls,
        folder: Path,
        compression: CompressionSettings,
        *,
        offline: bool = False,
        secret_urls: Iterable[str] = (),
        fresh: bool = False,
    ) -> Iterator[Self]:
        """Yield a context that follows the user's pip, uv and conda settings."""
        settings = read_settings(folder)
        downloader = Downloader(
            offline=offline,
            secret_urls=[*secret_urls, *settings.addresses],
            network=NetworkSettings(settings.proxies, settings.certificates),
        )
        with cache.scratch() as scratch, ThreadPoolExecutor(core_count()) as pool:
            segments = SegmentCache(
                scratch if fresh else cache.folder("segments"), compression, pool
            )
            yield cls(folder, settings, downloader, segments, pool, scratch, fresh)

    @cached_property
    def git_variables(self) -> dict[str, str]:
        """To find these, git must be run."""
        return git_timeouts()

    @cached_property
    def private_first(self) -> list[str]:
        """The settings' indexes, in an order that keeps private names from the public ones."""
        indexes = list(self.settings.indexes)

        def rank(url: str) -> tuple[int, bool]:
            is_main = url == self.settings.indexes[0]
            return (
                (3, not is_main)
                if public_indexes().is_vendor(url)
                else (self.openness(url), is_main)
            )

        return sorted(indexes, key=rank) if len(indexes) > 1 else indexes

    def openness(self, index: str) -> int:
        """0 for an index of its owner's packages, 1 if it also passes on PyPI's, 2 for PyPI."""
        known = public_indexes()
        if known.is_open(index):
            return 2
        if index.startswith("file:") or self.downloader.offline:
            return 0
        return int(self.downloader.status(f"{index.rstrip('/')}/{known.only_public}/") == 200)

    def index_address(self, index: str) -> str:
        """The URL at which this machine reaches a package index, with its credentials."""
        return self.downloader.with_credentials(self.settings.mirror_of(fill_address(index)))

    def gather(self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Run jobs in parallel, so that some download while others pack. A failure stops all."""
        # Each package in progress needs tens of megabytes. Most of its work runs in `pool`.
        threads = ThreadPoolExecutor(min(core_count() + 2, 8))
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
