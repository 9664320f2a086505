"""What an image says about itself, to runtimes, to hpcrun and to people."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sifkit.building.parts import Part
from sifkit.building.skeleton import RUNSCRIPT, environment_script
from sifkit.formats import sif
from sifkit.formats.squashfs import layout
from sifkit.gpu.inventory import Contents, Inventory, gpu_summary
from sifkit.imagefile import index
from sifkit.imagefile.run import RunDocument
from sifkit.lockfile import Lock
from sifkit.lockfile.file import render
from sifkit.packages.prefix import ENVIRONMENT
from sifkit.segments import Tree

ENVIRONMENT_SCRIPT = "env/90-environment.sh"


class SifDocument(NamedTuple):
    name: str
    content: bytes
    kind: sif.ObjectKind = sif.ObjectKind.JSON
    extra: bytes = b""


def runtime_files(lock: Lock, variables: Mapping[str, str]) -> dict[str, str]:
    """The files under /.singularity.d."""
    return {
        ENVIRONMENT_SCRIPT: environment_script(variables),
        "runscript": RUNSCRIPT,
        "runscript.help": _help(lock),
        "labels.json": json.dumps(_labels(lock), indent=1) + "\n",
    }


def documents(lock: Lock, variables: Mapping[str, str], inventory: Inventory) -> list[SifDocument]:
    files = runtime_files(lock, variables)
    attributes = {
        "labels": _labels(lock),
        "environment": {f"/.singularity.d/{ENVIRONMENT_SCRIPT}": files[ENVIRONMENT_SCRIPT]},
        "runscript": RUNSCRIPT,
        "helpfile": _help(lock),
    }
    run = RunDocument(
        version=1,
        name=lock.name,
        site=lock.site,
        prefix=ENVIRONMENT,
        python=lock.python,
        variables=variables,
        gpu=tuple(gpu_summary(inventory)),
        cpu_only=lock.requirements.gpu is False,
        driver=lock.requirements.driver,
    )
    return [
        SifDocument(index.LOCK_OBJECT, layout.encode(render(lock)), sif.ObjectKind.GENERIC),
        SifDocument(
            index.INSPECT_OBJECT, to_json({"type": "container", "data": {"attributes": attributes}})
        ),
        SifDocument(index.RUN_OBJECT, to_json(run.model_dump())),
        SifDocument(index.BINARIES_OBJECT, to_json(inventory.dump())),
    ]


def take_inventory(tree: Tree, parts: Sequence[Part]) -> Inventory:
    """The binaries that each segment still has in the merged tree. `parts` are its last ones."""
    layers = tree.segments[: len(tree.segments) - len(parts)]
    names = [("base", layer.name, "") for layer in layers]
    names += [(part.kind, part.name, part.version) for part in parts]
    packages = []
    for number, (segment, (kind, name, version)) in enumerate(
        zip(tree.segments, names, strict=True)
    ):
        binaries = {
            tree.resolve(path): binary
            for path, binary in segment.binaries.items()
            if (inode := tree.lookup(path, follow=False)) and inode.layer == number
        }
        contents = {"name": name, "version": version, "kind": kind, "binaries": binaries}
        packages.append(Contents.model_validate(contents))
    return Inventory(version=1, packages=tuple(packages))


def to_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _labels(lock: Lock) -> dict[str, str]:
    return {
        "org.opencontainers.image.title": lock.name,
        "sifkit.layout": str(lock.layout),
        "sifkit.python": lock.python,
        "sifkit.site": lock.site,
        "sifkit.version": lock.sifkit,
    }


def _help(lock: Lock) -> str:
    return (
        f"{lock.name}: Python {lock.python} and {len(lock.versions)} packages in {ENVIRONMENT}, "
        f"built by sifkit for {lock.site}.\n\n"
        "    hpcrun IMAGE python script.py    run with the site's storage and settings\n"
        "    hpcrun IMAGE                     open a shell\n"
        "    sifkit inspect IMAGE             list what it holds\n"
    )
