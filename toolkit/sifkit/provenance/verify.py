"""Account for every byte of an image but those of its signatures."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from sifkit.building.documents import to_json
from sifkit.core import progress
from sifkit.core.errors import FormatError, SifkitError
from sifkit.core.files import sha256_range
from sifkit.core.process import CORES
from sifkit.core.version import LAYOUT
from sifkit.formats import sif
from sifkit.imagefile import ImageFile, index
from sifkit.imagefile.index import Extent

HEADER, INDEX = "the SIF header", "the index"
# Two real hashes agree in about 4 of their 64 digits, so near twins mean a fault in the record.
NEAR_TWINS = 48
# What a signing tool rewrites in the header, and where a descriptor says that it is in use.
DATE, FREE_SLOTS, DATA_SIZE, IN_USE = slice(72, 80), slice(80, 88), slice(120, 128), 4
NOT_JSON = {
    index.LOCK_OBJECT: (sif.ObjectKind.GENERIC, b""),
    index.SBOM_OBJECT: (sif.ObjectKind.SBOM, sif.CYCLONEDX_JSON),
}


class Fault(NamedTuple):
    part: str  # An extent's name, such as "numpy 2.1.0"; or HEADER or INDEX.
    detail: str


def find_faults(image: ImageFile) -> list[Fault]:
    """All else is judged by the index, so a fault in its structure hides every other."""
    with suppress(FormatError):
        if image.lock.layout > LAYOUT:
            progress.warn(f"only sifkit {image.lock.sifkit} can check its header and index too")
            return _check_extents(image)
    return _check_index(image) or _check_extents(image) + _check_frame(image)


def describe(image: ImageFile, faults: list[Fault]) -> SifkitError:
    lines = "".join(f"\n  {part}: {detail}" for part, detail in faults)
    return FormatError(
        f"{image.name} is damaged:{lines}",
        hint="copy or pull it again; `sifkit reproduce -o` can rebuild a damaged package",
    )


def require_hash(image: ImageFile, expected: str) -> None:
    """`expected` may be either the identity or the hash of the file."""
    wanted = expected.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", wanted):
        raise SifkitError(f"'{expected}' is not a SHA-256", hint="give all its 64 hex digits")
    if wanted != image.identity and wanted != image.sha256():
        raise SifkitError(
            f"{image.name} is sound, but it is another image: "
            f"its identity is {image.identity}, not {wanted}",
            hint="check where it came from; `sifkit inspect` shows what it holds",
        )


def _check_extents(image: ImageFile) -> list[Fault]:
    extents = image.index.extents
    total = sum(extent.size for extent in extents)
    with progress.task(f"Verifying {image.name}", total) as advance:

        def check(extent: Extent) -> Fault | None:
            actual = sha256_range(image.file.fileno(), extent.offset, extent.size)
            advance(extent.size)
            if actual == extent.sha256:
                return None
            if sum(map(str.__eq__, actual, extent.sha256)) >= NEAR_TWINS:
                return Fault(INDEX, f"its hash of {extent.name} is garbled")
            where = f"bytes {extent.offset:,} to {extent.offset + extent.size:,}"
            return Fault(extent.name, f"{where} do not have the hash that the index records")

        with ThreadPoolExecutor(CORES) as pool:
            return list(filter(None, pool.map(check, extents)))


def _check_index(image: ImageFile) -> list[Fault]:
    """Nothing holds the index's own hash, but all that it says is said elsewhere too."""
    record, position = image.index, sif.FIRST_PARTITION_OFFSET
    for extent in record.extents:
        if extent.offset != position:
            return [Fault(INDEX, f"it misplaces {extent.name}")]
        position += extent.size
    if to_json(record.dump()) != image.document(index.INDEX_OBJECT):
        return [Fault(INDEX, "it is not as sifkit writes it")]
    with suppress(FormatError):  # A lock that cannot be read shows as a fault of its own.
        lock, known = image.lock, {"superblock", "skeleton", "tables", *image.pin_labels}
        known |= {item.name for item in image.objects}
        base = lock.base.source if lock.base else None
        names = (extent.name for extent in record.extents if extent.name not in known)
        strangers = [name for name in names if re.sub(r"^layer \d+ of ", "", name) != base]
        strangers += {record.name} - {lock.name} or {record.site} - {lock.site}
        if strangers:
            return [Fault(INDEX, f"it names {strangers[0]!r}, and the rest of the image does not")]
    return []


def _check_frame(image: ImageFile) -> list[Fault]:
    """Compare all that lies outside the extents with what the index implies."""
    objects = _implied_objects(image)
    expected = bytearray(sif.front_matter(objects[: sif.SLOTS]))
    actual = os.pread(image.file.fileno(), sif.FIRST_PARTITION_OFFSET, 0)
    added = image.objects[len(objects) :]
    if foreign := [item for item in added if item.kind != sif.ObjectKind.SIGNATURE]:
        what = "an overlay" if foreign[0].kind == sif.ObjectKind.PARTITION else "an object"
        return [Fault(HEADER, f"it lists {what} that was added after the build")]
    if image.has_grown:
        for span in _rewritten_by_signing(actual, len(objects)):
            expected[span] = actual[span]
    extra = image.size - sif.DATA_OFFSET - int.from_bytes(actual[DATA_SIZE], "little")
    if actual != expected or extra < 0:
        return [Fault(HEADER, "it and the index disagree on what the file holds")]
    if extra:
        return [Fault(HEADER, f"it does not account for the last {extra:,} bytes of the file")]
    return []


def _rewritten_by_signing(front: bytes, first_slot: int) -> Iterator[slice]:
    """Deleting a signature clears its descriptor, but its bytes stay and the header counts them."""
    yield from (DATE, FREE_SLOTS, DATA_SIZE)
    size = sif.DESCRIPTOR.size
    for start in range(sif.TABLE_OFFSET + first_slot * size, sif.DATA_OFFSET, size):
        if front[start + IN_USE]:
            yield slice(start, start + size)


def _implied_objects(image: ImageFile) -> list[sif.Object]:
    start, objects = sif.FIRST_PARTITION_OFFSET, list[sif.Object]()
    end = start
    for extent in image.index.extents:
        end = extent.offset + extent.size
        if objects:
            kind, extra = NOT_JSON.get(extent.name, (sif.ObjectKind.JSON, b""))
            objects.append(sif.Object(kind, extent.name, extent.offset, extent.size, extra))
        elif extent.name == "tables":
            kind = sif.ObjectKind.PARTITION
            objects.append(sif.Object(kind, "rootfs", start, end - start, sif.PRIMARY_SQUASHFS))
    size = len(image.document(index.INDEX_OBJECT))
    return [*objects, sif.Object(sif.ObjectKind.JSON, index.INDEX_OBJECT, end, size)]
