"""`--data FILE:DIR`: a data set of many small files, mounted from one squashfs file."""

import os

from hpcrun import host
from hpcrun.host import Failure
from hpcrun.image import number
from hpcrun.mounts import hides_image, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.launch import Launch

PACK = "make it with: sifkit pack DIR -o FILE"


def mount(launch: "Launch", text: str, dry_run: bool) -> None:
    name, _, folder = text.rpartition(":")
    if not name or not folder:
        raise Failure(f"--data {text}: that is not FILE:DIR", "for example: --data set.sqsh:/data")
    _check(name)
    source, target = os.path.realpath(name), host.absolute(folder)
    if hides_image(target):
        raise Failure(f"--data {text}: {target} holds the image's own files", "choose another DIR")
    if launch.runtime.mount_method() != "extract":
        _refuse_hidden(launch, text, target)
        launch.mounts.add(source, target, "image-src=/", "ro")
        return
    status = os.stat(source)
    version = f"{status.st_dev:x}-{status.st_ino:x}-{status.st_mtime_ns:x}"
    unpacked = os.path.join(launch.node_folder(), f"data-{version}")
    if not dry_run:
        _unpack(launch, source, unpacked)
    launch.mounts.add(unpacked, target, "ro")


def _check(name: str) -> None:
    if not os.path.isfile(name):
        why = "it is not a file" if os.path.exists(name) else "no such file"
        raise Failure(f"cannot mount {name}: {why}", PACK)
    with open(name, "rb") as file:
        superblock = file.read(96)
    if not superblock.startswith(b"hsqs"):
        raise Failure(f"{name} is not a squashfs file", PACK)
    if os.path.getsize(name) < max(number(superblock, 40), 96):
        raise Failure(f"{name} is damaged: it is cut short", "copy or pack it again")


def _refuse_hidden(launch: "Launch", text: str, target: str) -> None:
    """SingularityCE mounts images before folders, so a bound parent would leave DIR empty."""
    landing = launch.mounts.landing(target)
    for folder in launch.mounts.layout():
        if launch.runtime.flavour != "apptainer" and within(os.path.dirname(landing), folder):
            raise Failure(
                f"--data {text}: SingularityCE cannot mount a data set inside {folder}",
                "choose a DIR outside the bound folders, such as /dataset",
            )


def _unpack(launch: "Launch", source: str, folder: str) -> None:
    """Where nothing can be mounted, do once per node what the runtime does with the image."""
    from hpcrun.once import turn
    from hpcrun.programs import ask

    with turn(f"{folder}.lock"):
        if os.path.isdir(folder):
            return
        host.say(f"nothing can be mounted here, so unpacking {source} in {folder}")
        argv = ["unsquashfs", "-f", "-no-xattrs", "-no-progress", "-d", f"{folder}.partial", source]
        status, output = ask(argv, launch.environ, timeout=None)
        if status:
            raise Failure(f"cannot unpack {source}: {output}", "see hpcrun --doctor")
        os.rename(f"{folder}.partial", folder)
