"""Assemble a remote image on disk, from its ranges and from earlier images nearby.

Work in progress lies in a hidden folder beside the target, with a journal of one byte for each
finished block. The file takes its name only once its hash is right.
"""

import fcntl
import glob
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sifkit.core import cache, process, progress
from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.files import copy_range, hold, is_abandoned, read_range, sha256_file, sha256_range
from sifkit.formats.sif import Sif
from sifkit.imagefile.index import Extent
from sifkit.store import delta
from sifkit.store.delta import Span
from sifkit.store.links import RemoteFile
from sifkit.store.transfer import MIB, SET_STRIPES, in_parallel, share

BLOCK = 16 * MIB
SEEDS = 32
IN_PLACE = "\0"  # The seed of a range that is already where it belongs.


def download(remote: RemoteFile, sha256: str | None, target: Path, jobs: int) -> None:
    """Make `target` the remote image. An earlier file is replaced, never rewritten."""
    if target.exists() and not target.is_file():
        raise SifkitError(f"cannot write {target}: it is not a regular file", hint="name a file")
    identity = sha256 or cache.key(remote.name, remote.size, remote.version)
    with _workspace(target, identity) as (folder, journal):
        same_size = target.exists() and target.stat().st_size == remote.size
        if sha256 and same_size and sha256_file(target) == sha256:
            progress.note(f"{target} is up to date")
            return
        partial = folder / "image"
        partial.touch()
        _require_room(partial, remote.size)
        with partial.open("r+b") as file:
            file.truncate(remote.size)
            assembly = _Assembly(remote, file.fileno(), journal, jobs)
            runs = delta.shared_runs(remote.extents, _neighbours(target))
            with progress.task(f"Pulling {target.name}", remote.size) as advance:
                actual = assembly.run(runs, sha256, advance)
            os.fsync(file.fileno())
        partial.replace(target)
    if not sha256:
        progress.warn("the link names no hash, so nothing proves which image this is; see --sha256")
    progress.note(f"Received {share(assembly.received, remote.size)}, SHA-256 {actual}")


@dataclass
class _Assembly:
    remote: RemoteFile
    image: int
    journal: int
    jobs: int
    received: int = 0

    def run(self, runs: Sequence[Span], expected: str | None, advance: progress.Advance) -> str:
        """Return the file's hash once it is right: as expected, or else true to its own index."""
        for last_try in (False, True):
            actual = self._fill(runs, advance)
            if actual == expected:
                return actual
            extents = self.remote.extents or self._own_extents(strict=not expected)
            damaged = [
                extent
                for extent in extents
                if sha256_range(self.image, extent.offset, extent.size) != extent.sha256
            ]
            if not (expected or damaged):
                return actual
            if not last_try:  # The fault may lie in a neighbour, or in what an earlier pull left.
                progress.warn("the image does not match its hash; fetching what is in doubt again")
                sound = [extent for extent in self.remote.extents if extent not in damaged]
                runs = delta.shared_runs(sound, {IN_PLACE: sound})
                os.ftruncate(self.journal, 0)
        raise FormatError(
            f"{self.remote.name} is corrupt: its SHA-256 is {actual}"
            + (f", not {expected}" if expected else "")
            + (f"; the damage is in {', '.join(e.name for e in damaged[:5])}" if damaged else ""),
            hint="nothing was replaced; publish the image again with `sifkit push --force`",
        )

    def _fill(self, runs: Sequence[Span], advance: progress.Advance) -> str:
        """Write the blocks that are missing, and hash the file while later ones still arrive."""
        step, jobs = (BLOCK, self.jobs) if self.remote.ranged else (self.remote.size, 1)
        blocks = delta.plan_blocks(runs, self.remote.size, step)

        def write(number: int) -> int:
            received = 0
            if os.pread(self.journal, 1, number) != b"+":
                received = sum(self._place(span, advance) for span in blocks[number])
                os.pwrite(self.journal, b"+", number)
            advance(sum(span.size for span in blocks[number]) - received)
            return received

        digest = hashlib.sha256()
        with in_parallel(write, range(len(blocks)), jobs) as results:
            for number, received in enumerate(results):
                self.received += received
                for data in read_range(self.image, number * step, step):
                    digest.update(data)
                # This starts the write to disk, which leaves little for the final sync.
                os.posix_fadvise(self.image, number * step, step, os.POSIX_FADV_DONTNEED)
        return digest.hexdigest()

    def _own_extents(self, *, strict: bool) -> Sequence[Extent]:
        with open(self.image, "rb", closefd=False) as file:
            if strict:  # With no hash to go by, a web page must not pass for an image.
                Sif(file, self.remote.name)
            return delta.extents_of(file)

    def _place(self, span: Span, advance: progress.Advance) -> int:
        """Put a span in the file, and return how many bytes that took from the network."""
        if span.seed == IN_PLACE:
            return 0
        if span.seed:
            with suppress(FileNotFoundError), open(span.seed, "rb") as seed:
                copy_range(seed.fileno(), span.seed_offset, span.size, self.image, span.offset)
                return 0
        self.remote.fetch(span.offset, span.size, lambda *piece: advance(self._write(*piece)))
        return span.size

    def _write(self, data: bytes, offset: int) -> int:
        done = 0
        while done < len(data):
            done += os.pwrite(self.image, data[done:], offset + done)
        return done


def _neighbours(target: Path) -> dict[str, Sequence[Extent]]:
    """The indexes of the image that is being replaced, and of the newest ones beside it."""
    images = sorted(filter(os.path.isfile, target.parent.glob("*.sif")), key=os.path.getmtime)
    indexes = {}
    for path in (target, *images[-SEEDS:]):
        with suppress(OSError), path.open("rb") as file:
            indexes[str(path)] = delta.extents_of(file)
    return indexes


def _require_room(partial: Path, size: int) -> None:
    needed, free = size - 512 * partial.stat().st_blocks, shutil.disk_usage(partial).free
    if needed > free:
        raise SifkitError(
            f"{partial.parents[1]} has {progress.human_size(free)} free, "
            f"and the image needs {progress.human_size(needed)}",
            hint="free some space, or choose another folder with -o",
        )


@contextmanager
def _workspace(target: Path, identity: str) -> Iterator[tuple[Path, int]]:
    """A folder and its open journal, held against other pulls, and kept if worth resuming."""
    stem = f".{target.name[:100]}."
    folder = target.with_name(f"{stem}{identity[:16]}.pull")
    for other in target.parent.glob(f"{glob.escape(stem)}{'?' * 16}.pull"):
        if other != folder and is_abandoned(other / "journal"):
            cache.remove(other)
    try:
        journal = _claim(folder / "journal")
    except OSError as error:
        raise SifkitError(
            f"cannot write {target}: {error.strerror}",
            hint="choose a folder that exists and that you can write to",
        ) from None
    try:
        if shutil.which("lfs"):
            with suppress(SifkitError):  # This folder may not be on Lustre.
                process.run([*SET_STRIPES, folder.absolute()])
        yield folder, journal
        cache.remove(folder)
    except SifkitError as error:
        if isinstance(error, FormatError) or not os.fstat(journal).st_size:
            cache.remove(folder)
        raise
    finally:
        os.close(journal)


def _claim(path: Path) -> int:
    """Open and lock `path`, which a pull that is finishing may remove at any moment."""
    while True:
        with suppress(FileExistsError):
            path.parent.mkdir()
        with (
            suppress(FileNotFoundError),
            open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file,
        ):
            hold(file.fileno(), fcntl.LOCK_EX)
            if os.path.samestat(path.stat(), os.fstat(file.fileno())):
                return os.dup(file.fileno())
