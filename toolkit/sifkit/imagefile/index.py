"""The index of an image: every byte range that it was linked from, with its hash."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt

from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.model import Model, Sha256, require_version
from sifkit.formats.sif import Sif

INDEX_OBJECT = "sifkit-index.json"
LOCK_OBJECT = "sifkit-lock.toml"
RUN_OBJECT = "sifkit-run.json"
BINARIES_OBJECT = "sifkit-binaries.json"
SBOM_OBJECT = "sbom.cdx.json"
INSPECT_OBJECT = "inspect-metadata.json"


class Extent(Model):
    """A package's data, the file system's tables, or a document. Equal hash, equal bytes."""

    name: str
    offset: NonNegativeInt
    size: NonNegativeInt
    sha256: Sha256


class Index(Model):
    """The extents follow one another from the start of the partition up to the index itself."""

    version: Literal[1]
    name: str
    site: str
    extents: tuple[Extent, ...]


class ImageFile(Sif):
    """A SIF file that sifkit built."""

    def document(self, name: str) -> bytes:
        if not (item := self.find(name)):
            raise FormatError(
                f"{self.name} was not built by sifkit: it holds no {name}",
                hint="name it as `base` in a sifkit.yaml to build on it",
            )
        return self.read(item)

    def json(self, name: str) -> object:
        try:
            return json.loads(self.document(name))
        except (ValueError, RecursionError):
            raise self._damaged(f"its {name} is not JSON") from None

    @cached_property
    def index(self) -> Index:
        data = self.json(INDEX_OBJECT)
        require_version(data, 1, self.name)
        index = Index.parse(data, f"{self.name}: {INDEX_OBJECT}", hint="copy or build it again")
        if any(extent.offset + extent.size > self.size for extent in index.extents):
            raise self._damaged("its index points outside the file")
        return index

    @cached_property
    def identity(self) -> str:
        """The hash of the index, and so of all content. Unlike the file's, it survives signing."""
        return hashlib.sha256(self.document(INDEX_OBJECT)).hexdigest()


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    if not path.is_file():
        why = "it is not a file" if path.exists() else "no such file"
        raise SifkitError(f"cannot read {path}: {why}", hint="name a SIF image")
    with path.open("rb") as file:
        yield ImageFile(file, path)
