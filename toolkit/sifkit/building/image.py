"""Build the image that a lock describes."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from sifkit import bases
from sifkit.building.documents import documents, runtime_files, take_inventory
from sifkit.building.link import ImageWriter
from sifkit.building.parts import Part, Parts
from sifkit.building.sbom import bill_of_materials
from sifkit.building.skeleton import skeleton
from sifkit.building.smoke import run_smoke_tests
from sifkit.building.variables import image_variables
from sifkit.checking import check_image
from sifkit.context import BuildContext
from sifkit.core import cache, progress
from sifkit.core.errors import SifkitError
from sifkit.core.files import atomic_output
from sifkit.core.results import Built
from sifkit.core.version import LAYOUT, VERSION
from sifkit.formats.squashfs import InodeKind
from sifkit.imagefile import ImageFile
from sifkit.lockfile import Lock, LockFile
from sifkit.packages.link_scripts import unrun_scripts
from sifkit.packages.prefix import ENVIRONMENT
from sifkit.segments import Segment, Tree
from sifkit.segments.writer import Action, SegmentEntry


def build_image(
    source: LockFile,
    output: Path,
    *,
    offline: bool = False,
    allow_unfit: bool = False,
    require_tests: bool = False,
) -> Built:
    """`output` appears only when the image is complete, fits its site and passes its tests."""
    lock = _in_this_layout(source)
    with (
        atomic_output(output) as file,
        BuildContext.open(
            source.folder, lock.packer, offline=offline, secret_urls=source.secret_urls
        ) as context,
    ):
        parts = list(Parts(lock, context))
        _check_space(parts, context, output)
        tree, layout = assemble(lock, parts, context)
        _require_space(output.parent, layout.size, "the image")
        sha256 = layout.write(file)
        warnings = [*unrun_scripts(tree), *_check_fit(file, output, lock, allow_unfit)]
        for warning in warnings:
            progress.warn(warning)
        tested = run_smoke_tests(Path(file.name), lock.requirements.tests, required=require_tests)
    files = sum(inode.kind != InodeKind.DIRECTORY for _, inode in tree.walk())
    return Built(
        path=output,
        site=lock.site,
        sha256=sha256,
        identity=layout.identity,
        size=layout.size,
        files=files,
        tested=tested,
        warnings=tuple(warnings),
    )


def assemble(lock: Lock, parts: Sequence[Part], context: BuildContext) -> tuple[Tree, ImageWriter]:
    tree, python = Tree(lock.packer.block_size), None
    if lock.base:
        for layer in bases.layers(lock.base, context):
            tree.add(layer)
        python = bases.survey(tree, lock.base.variables).python if lock.uses_base_python else None
        _make_room(tree, python)
    first = len(tree.segments) + len(lock.system)
    for part, segment in zip(parts, _pack(parts, context), strict=True):
        was_folder = part.kind == "files" and tree.listdir(part.name)
        tree.add(segment)
        if was_folder and not tree.listdir(part.name):
            raise SifkitError(
                f"a file under `files` would replace the folder {part.name}",
                hint=f"give its whole path: {part.name}/NAME",
            )
    owners = dict(enumerate(lock.conda, first))
    variables = image_variables(lock, tree, owners, context)
    last = skeleton(lock, tree, python, runtime_files(lock, variables))
    tree.add(context.segments.get(last.label, last.inputs, last.fill))
    inventory = take_inventory(tree, [*parts, last])
    bill = bill_of_materials(lock, tree, first - len(lock.system))
    return tree, ImageWriter(
        lock.name, lock.site, tree, [*documents(lock, variables, inventory), bill]
    )


def _make_room(tree: Tree, python: bases.BasePython | None) -> None:
    """A base's own /opt/env stays only if it holds the Python packages that are built upon."""
    used = python and any(path.startswith(f"{ENVIRONMENT}/") for path in python.site_packages)
    if tree.lookup(ENVIRONMENT, follow=False) and not used:
        progress.warn(f"the base's {ENVIRONMENT} is replaced, so its packages are gone")
        tree.apply([SegmentEntry(Action.REMOVE, ENVIRONMENT, tree.root)])


def _pack(parts: Sequence[Part], context: BuildContext) -> list[Segment]:
    """Each part's segment. The largest start first, so that all cores stay busy to the end."""
    missing = sum(not context.segments.path_for(part.inputs).exists() for part in parts)
    title = f"Packing {missing} of {len(parts)} packages"
    with progress.task(title, sum(part.size for part in parts) or None) as advance:

        def pack(part: Part) -> Segment:
            segment = context.segments.get(part.label, part.inputs, part.fill)
            advance(part.size)
            return segment

        order = sorted(range(len(parts)), key=lambda number: -parts[number].size)
        segments = context.gather(partial(pack, parts[number]) for number in order)
    return [segment for _, segment in sorted(zip(order, segments, strict=True), key=lambda p: p[0])]


def _in_this_layout(source: LockFile) -> Lock:
    """The lock as the image is to hold it, naming a release that can make these bytes again."""
    lock = source.lock
    if lock.layout == LAYOUT:
        return lock
    progress.warn(
        f"{source.path} is for image layout {lock.layout}, and this sifkit writes {LAYOUT}: "
        f"the content will be the same, but sifkit {lock.sifkit} gives the original bytes"
    )
    return lock.model_copy(update={"layout": LAYOUT, "sifkit": VERSION})


def _check_space(parts: Sequence[Part], context: BuildContext, output: Path) -> None:
    """Fail early on the least that will be needed: a segment is no smaller than its download."""
    missing = sum(
        part.size for part in parts if not context.segments.path_for(part.inputs).exists()
    )
    _require_space(cache.root(), missing, "the cache")
    _require_space(output.parent, sum(part.size for part in parts) * 3 // 4, "the image")


def _require_space(folder: Path, size: int, purpose: str) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise SifkitError(
            f"{purpose} needs at least {progress.human_size(size)} in {folder.absolute()}, "
            f"which has {progress.human_size(free)} free",
            hint="free some space (`sifkit cache prune`), "
            "or choose a larger disk with -o and SIFKIT_CACHE_DIR",
        )


def _check_fit(file: BinaryIO, output: Path, lock: Lock, allow_unfit: bool) -> list[str]:
    report = check_image(ImageFile(file, output), lock.target.gpus, lock.site)
    if report.errors and not (allow_unfit or lock.requirements.allow_unfit):
        raise SifkitError(
            "\nerror: ".join(report.errors),
            hint="to build it all the same, pass --allow-unfit or set `allow_unfit: true`",
        )
    return [*report.errors, *report.warnings]
