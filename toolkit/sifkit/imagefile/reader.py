"""What an image says about itself, believed only where it matches the image's index."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.files import sha256_range
from sifkit.core.model import Model, require_version
from sifkit.formats import sif
from sifkit.formats.squashfs import Squashfs
from sifkit.imagefile.index import (
    INDEX_OBJECT,
    LOCK_OBJECT,
    RUN_OBJECT,
    Extent,
    Index,
)
from sifkit.imagefile.run import RunDocument
from sifkit.lockfile import Lock, parse_lock

Document = TypeVar("Document", bound=Model)


class ImageFile(sif.Sif):
    """A SIF file that sifkit built."""

    def document(self, name: str) -> bytes:
        if not (item := self.find(name)):
            raise FormatError(
                f"{self.name} was not built by sifkit: it holds no {name}",
                hint="name it as `base` in a sifkit.yaml to build on it",
            )
        content = self.read(item)
        if name != INDEX_OBJECT:
            recorded = {extent.sha256 for extent in self.index.extents if extent.name == name}
            if hashlib.sha256(content).hexdigest() not in recorded:
                raise self.damaged(f"its {name} does not match its index")
        return content

    def json(self, name: str) -> object:
        try:
            return json.loads(self.document(name))
        except (ValueError, RecursionError):
            raise self.damaged(f"its {name} is not JSON") from None

    @cached_property
    def index(self) -> Index:
        index = self._parse(INDEX_OBJECT, Index)
        if any(extent.offset + extent.size > self.size for extent in index.extents):
            raise self.damaged("its index points outside the file")
        return index

    @cached_property
    def identity(self) -> str:
        """The hash of the index, and so of all content. Unlike the file's, it survives signing."""
        return hashlib.sha256(self.document(INDEX_OBJECT)).hexdigest()

    @cached_property
    def lock(self) -> Lock:
        return parse_lock(self.document(LOCK_OBJECT), f"the lock in {self.name}")

    @cached_property
    def run(self) -> RunDocument:
        return self._parse(RUN_OBJECT, RunDocument)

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

    def _parse(self, name: str, model: type[Document]) -> Document:
        data = self.json(name)
        require_version(data, 1, self.name)
        return model.parse(data, f"{self.name}: {name}", hint="copy or build it again")


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    if not path.is_file():
        why = "it is not a file" if path.exists() else "no such file"
        raise SifkitError(f"cannot read {path}: {why}", hint="name a SIF image")
    with path.open("rb") as file:
        yield ImageFile(file, path)
