"""The index of an image: every byte range that it was linked from, with its hash."""

from typing import Literal

from pydantic import NonNegativeInt

from sifkit.core.model import Model, Sha256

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
