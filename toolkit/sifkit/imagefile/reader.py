"""What an image says about itself, believed only where it matches the image's index."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from sifkit.core.errors import FormatError
from sifkit.core.files import sha256_range
from sifkit.core.model import require_version
from sifkit.formats import sif
from sifkit.formats.squashfs import Squashfs
from sifkit.imagefile.index import (
    INDEX_OBJECT,
    LOCK_OBJECT,
    RUN_OBJECT,
    Extent,
    ImageFile,
    open_image,
)
from sifkit.lockfile import Lock, parse_lock


class Witness(ImageFile):
    def document(self, name: str) -> bytes:
        content = super().document(name)
        if name != INDEX_OBJECT:
            recorded = {extent.sha256 for extent in self.index.extents if extent.name == name}
            if hashlib.sha256(content).hexdigest() not in recorded:
                raise self.damaged(f"its {name} does not match its index")
        return content

    @cached_property
    def lock(self) -> Lock:
        return parse_lock(self.document(LOCK_OBJECT), f"the lock in {self.name}")

    @cached_property
    def variables(self) -> dict[str, str]:
        """All that it exports, conda's activation included."""
        run: Any = self.json(RUN_OBJECT)
        require_version(run, 1, self.name)
        try:
            return {str(name): str(value) for name, value in run["variables"].items()}
        except (KeyError, TypeError, AttributeError):
            raise self.damaged(f"its {RUN_OBJECT} lists no variables") from None

    @cached_property
    def files(self) -> Squashfs:
        partition = self.root_partition()
        return Squashfs(self.file.fileno(), partition.offset, partition.size, self.name)

    @cached_property
    def segments(self) -> list[Extent]:
        """The extents that hold files: a base's layers, one for each pin, then the skeleton."""
        partition = self.root_partition()
        end = partition.offset + partition.size
        return [extent for extent in self.index.extents if extent.offset < end][1:-1]

    @cached_property
    def pin_labels(self) -> list[str]:
        """One for each of the lock's system, conda, pypi and files, in that order."""
        lock = self.lock
        labels = [pin.label for pins in (lock.system, lock.conda, lock.pypi) for pin in pins]
        return labels + [copy.target.strip() for copy in lock.files]

    @cached_property
    def pin_segments(self) -> list[Extent]:
        extents = self.segments[-1 - len(self.pin_labels) : -1]
        if [extent.name for extent in extents] != self.pin_labels:
            raise self.damaged("its index and its lock name different packages")
        return extents

    @property
    def is_signed(self) -> bool:
        return any(item.kind == sif.ObjectKind.SIGNATURE for item in self.objects)

    @property
    def has_grown(self) -> bool:
        """Whether bytes follow the index: in a sound image, a signature, even a deleted one."""
        last = self.find(INDEX_OBJECT)
        return bool(last and last.offset + last.size < self.size)

    def sha256(self) -> str:
        return sha256_range(self.file.fileno(), 0, self.size)

    def damaged(self, why: str) -> FormatError:
        return self._damaged(why)


@contextmanager
def examine(path: Path) -> Iterator[Witness]:
    with open_image(path) as image:
        yield Witness(image.file, path)
