"""Join segments, fresh tables and documents into a SIF file.

SIF header | superblock | segment ... | tables | document ... | index
             '------------ the partition -----'
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from sifkit.building.documents import SifDocument, to_json
from sifkit.core import progress
from sifkit.core.files import copy_range, read_range
from sifkit.formats import sif
from sifkit.formats.squashfs import write_tables
from sifkit.imagefile.index import INDEX_OBJECT, Extent, Index
from sifkit.segments import Segment, Tree
from sifkit.segments.segment import ALIGNMENT

STRIDE = 1 << 26


class ImageWriter:
    """Every byte of an image, before any is written."""

    def __init__(self, name: str, site: str, tree: Tree, documents: Sequence[SifDocument]) -> None:
        self._segments, self.extents = tree.segments, list[Extent]()
        self.size = sif.FIRST_PARTITION_OFFSET
        superblock, tables = write_tables(tree.root, tree.fragments, tree.block_size, tree.end)
        superblock, tables = _padded(superblock), _padded(tables)

        self._place("superblock", superblock)
        for segment in tree.segments:
            self._place(segment.name, segment)
        self._place("tables", tables)
        start, kind = sif.FIRST_PARTITION_OFFSET, sif.ObjectKind.PARTITION
        objects = [sif.Object(kind, "rootfs", start, self.size - start, sif.PRIMARY_SQUASHFS)]
        for title, content, kind, extra in documents:
            objects.append(sif.Object(kind, title, self.size, len(content), extra))
            self._place(title, content)
        index = to_json(Index(version=1, name=name, site=site, extents=tuple(self.extents)).dump())
        objects.append(sif.Object(sif.ObjectKind.JSON, INDEX_OBJECT, self.size, len(index)))
        self.size += len(index)

        self.identity = hashlib.sha256(index).hexdigest()
        self._head = sif.front_matter(objects) + superblock
        self._tail = b"".join([tables, *(document.content for document in documents), index])

    def write(self, file: BinaryIO) -> str:
        """Write the image and return its SHA-256, which another core works out meanwhile."""
        with ThreadPoolExecutor(1) as helper, progress.task("Linking", self.size) as advance:
            digest = helper.submit(self.sha256)
            file.write(self._head)
            file.flush()
            position = len(self._head)
            for segment, descriptor in self._open_segments():
                for offset in range(0, segment.size, STRIDE):
                    size = min(STRIDE, segment.size - offset)
                    copy_range(descriptor, offset, size, file.fileno(), position)
                    # For fresh pages this only starts the disk, which is the slowest part.
                    os.posix_fadvise(file.fileno(), position, size, os.POSIX_FADV_DONTNEED)
                    position += size
                    advance(size)
            file.seek(position)
            file.write(self._tail)
            file.flush()
            return digest.result()

    def sha256(self) -> str:
        digest = hashlib.sha256(self._head)
        for segment, descriptor in self._open_segments():
            for data in read_range(descriptor, 0, segment.size):
                digest.update(data)
        digest.update(self._tail)
        return digest.hexdigest()

    def _open_segments(self) -> Iterator[tuple[Segment, int]]:
        for segment in self._segments:
            with segment.path.open("rb", buffering=0) as file:
                yield segment, file.fileno()

    def _place(self, name: str, content: bytes | Segment) -> None:
        if isinstance(content, Segment):
            size, sha256 = content.size, content.sha256
        else:
            size, sha256 = len(content), hashlib.sha256(content).hexdigest()
        self.extents.append(Extent(name=name, offset=self.size, size=size, sha256=sha256))
        self.size += size


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % ALIGNMENT)
