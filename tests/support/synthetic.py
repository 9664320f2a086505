"""Images with a real SIF layout and index, and noise in place of packages."""

import hashlib
import json
import random

from sifkit.formats import sif
from sifkit.imagefile.index import INDEX_OBJECT, Extent, Index


def write_image(path, packages, *, site="lumi", indexed=True, signature=b""):
    """`packages` maps names to sizes. A name always gives the same bytes."""
    extents, start = [], sif.FIRST_PARTITION_OFFSET
    with path.open("wb") as file:
        file.seek(start)
        for name, size in {**packages, f"tables of {' '.join(packages)} at {site}": 9000}.items():
            data = noise(name, size + -size % 4096)
            digest = hashlib.sha256(data).hexdigest()
            extents.append(Extent(name=name, offset=file.tell(), size=len(data), sha256=digest))
            file.write(data)
        size = file.tell() - start
        objects = [sif.Object(sif.ObjectKind.PARTITION, "", start, size, sif.PRIMARY_SQUASHFS)]
        index = Index(version=1, name="train", site=site, extents=tuple(extents))
        for kind, name, data in (
            (
                sif.ObjectKind.JSON,
                INDEX_OBJECT,
                json.dumps(index.dump()).encode() if indexed else b"",
            ),
            (sif.ObjectKind.SIGNATURE, "", signature),
        ):
            if data:
                objects.append(sif.Object(kind, name, file.tell(), len(data)))
                file.write(data)
        file.seek(0)
        file.write(sif.front_matter(objects))
    return path


def noise(seed, size):
    generator = random.Random(seed)
    return b"".join(generator.randbytes(min(1 << 24, left)) for left in range(size, 0, -(1 << 24)))


def flip_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
