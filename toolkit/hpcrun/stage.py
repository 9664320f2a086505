"""`--stage`: one copy of the image on each node's own storage."""

import glob
import os
import shutil
import zlib
from typing import TYPE_CHECKING

from hpcrun import host
from hpcrun.image import Image
from hpcrun.once import turn
from hpcrun.ranks import number

if TYPE_CHECKING:
    from hpcrun.launch import Launch

SPARE = 1.1  # The job needs room for its own files too.


def stage(launch: "Launch") -> None:
    """Point `launch` at the node's copy, made if need be. If there can be none, say why."""
    image = launch.image
    try:
        folder = launch.node_folder()
        # sifkit's index covers all content. Of another builder's image only its age is known.
        version = image.identity() or f"{os.stat(image.path).st_mtime_ns:x}"
        stem = os.path.join(folder, f"staged-{zlib.crc32(os.fsencode(image.path)):08x}")
        copy = f"{stem}-{image.fingerprint}-{version[:16]}.sif"
        with turn(f"{stem}.lock"):
            if not os.path.exists(copy) or os.path.getsize(copy) != image.size:
                for earlier in glob.glob(f"{glob.escape(stem)}-*"):
                    os.unlink(earlier)
                _copy(launch, copy)
        launch.image_path = copy
    except OSError as error:
        host.warn(f"not staging {image.name}, and running it where it is: {error.strerror}")


def _copy(launch: "Launch", copy: str) -> None:
    image, folder = launch.image, os.path.dirname(copy)
    in_memory = launch.place.recipe["job"]["tmp_in_memory"] and launch.place.job
    memory = number(launch.get("SLURM_MEM_PER_NODE")) << 20
    free, size = shutil.disk_usage(folder).free, f"{image.size / 1e6:,.0f} MB"
    if image.size * SPARE > free:
        raise OSError(0, f"its {size} do not fit in {folder}, with {free / 1e6:,.0f} MB free")
    if in_memory and memory and image.size > memory / 2:
        raise OSError(0, f"{folder} is RAM, and {size} are over half of the job's memory")
    partial = f"{copy}.{os.getpid()}.partial"
    try:
        shutil.copyfile(image.path, partial)
        if Image(partial).fingerprint != image.fingerprint:
            raise OSError(0, "it was replaced during the copy")
        os.replace(partial, copy)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
    cost = ", which is RAM and counts against the job's memory" if in_memory else ""
    host.say(f"staged {image.name} ({size}) in {folder}{cost}")
