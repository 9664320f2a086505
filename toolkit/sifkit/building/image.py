"""Build the image that a lock describes."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from sifkit import bases
from sifkit.building.conda_scripts.run import run_scripts
from sifkit.building.documents import documents, runtime_files
from sifkit.building.imports.check import check_imports
from sifkit.building.link import ImageWriter
from sifkit.building.overwrites import settle_overwrites
from sifkit.building.parts import Part, Parts
from sifkit.building.privacy import Privacy, privacy_of_inputs
from sifkit.building.skeleton import skeleton
from sifkit.building.smoke import run_smoke_tests
from sifkit.building.thin import ThinBase, describe, link_commands, open_base
from sifkit.building.variables import final_variables, initial_variables
from sifkit.checking.image import check_image
from sifkit.context import BuildContext
from sifkit.core import checked, progress
from sifkit.core.errors import SifkitError
from sifkit.core.results import Built
from sifkit.core.version import LAYOUT, VERSION
from sifkit.formats.outputs import OutputKind, require_replaceable
from sifkit.formats.squashfs import FileSystem, InodeKind
from sifkit.image import ImageFile
from sifkit.image.integrity import intact_sha256, signed_image
from sifkit.image.segments import Segment, Tree
from sifkit.image.segments.cache import require_free_space
from sifkit.image.segments.dates import date_of, date_tree
from sifkit.image.segments.writer import Action, SegmentEntry
from sifkit.lockfile import Lock, LockFile
from sifkit.lockfile.layouts import layout_of
from sifkit.lockfile.pins import CondaPin, PypiPin
from sifkit.packages.link_scripts import unrun_scripts
from sifkit.packages.prefix import ENVIRONMENT, Prefix
from sifkit.spec.model import Base


class Assembly(NamedTuple):
    tree: Tree
    writer: ImageWriter
    warnings: list[str]


def build_image(
    source: LockFile,
    output: Path,
    *,
    offline: bool = False,
    allow_unfit: bool = False,
    require_tests: bool = False,
    thin: bool = False,
    parts_for: Callable[[Lock, BuildContext], Iterable[Part]] = Parts,
    privacy: Privacy | None = None,
) -> Built:
    """`output` appears only when the image is complete, fits its site and passes its tests."""
    lock = _with_known_layout(source)
    require_replaceable(output, OutputKind.IMAGE, input_files(lock, source.folder))
    if kept := _signed_image(lock, output, thin, allow_unfit, require_tests):
        return kept
    privacy = privacy or privacy_of_inputs(lock, source.folder, thin=thin)
    final = list[os.stat_result]()
    with (
        privacy.output_file(output, OutputKind.IMAGE, final.append) as file,
        BuildContext.open(
            source.folder,
            lock.packer,
            offline=offline,
            secret_urls=[*source.secret_urls, *lock.requirements.addresses_with_variables],
        ) as context,
        open_base(lock, context) if thin else nullcontext() as thin_base,
    ):
        parts = list(parts_for(lock, context))
        inner_base = None if thin else lock.base
        # Fail before the slow work if there is no room even for a low estimate of the image.
        estimate = sum(part.size for part in parts) * 3 // 4
        estimate += bases.space_for_image(inner_base, output.parent, context)
        require_free_space(output.parent, estimate, "the image")
        tree, writer, warnings = assemble(lock, parts, context, thin_base)
        move = bases.layers_to_move(inner_base, tree.segments, writer.size, output.parent, context)
        sha256 = writer.write(file, move)  # After this, the tree's files cannot be read.
        warnings += _check_fit(file, output, lock, allow_unfit)
        for warning in warnings:
            progress.warn(warning)
        tested = run_smoke_tests(Path(file.name), lock.requirements.tests, required=require_tests)
    checked.remember_renamed(output, final[0], sha256)
    warnings += check_imports(source, output, offline=offline)
    return Built(
        path=output,
        site=lock.site,
        sha256=sha256,
        identity=writer.identity,
        size=writer.size,
        files=_count_files(tree),
        tested=tested,
        warnings=tuple(warnings),
    )


def input_files(lock: Lock, folder: Path) -> list[Path]:
    """The user's files that go into the image, and that could be images themselves."""
    paths = [folder / pin.source for pin in lock.files]
    if lock.base and lock.base.kind == "sif":
        paths.append(folder / lock.base.source)
    if lock.base and lock.base.kind == "definition":
        paths += bases.local_files(Base(definition=lock.base.source), folder)
    return paths


def _signed_image(
    lock: Lock, path: Path, thin: bool, allow_unfit: bool, require_tests: bool
) -> Built | None:
    """A build could not restore a signature, so an intact signed image of this lock stays."""
    with signed_image(path) as image:
        if not image:
            return None
        is_same = image.lock.dump() == lock.dump() and bool(image.base) == thin
        if not (is_same and (sha256 := intact_sha256(image))):
            progress.note(f"note: {path} is signed, and the new image will not be")
            return None
        warnings = _check_fit(image.file, path, lock, allow_unfit)
        for warning in warnings:
            progress.warn(warning)
        tested = run_smoke_tests(path, lock.requirements.tests, required=require_tests)
        progress.note(f"{path} is up to date, and keeps its signature")
        return Built(
            path=path,
            site=lock.site,
            sha256=sha256,
            identity=image.identity,
            size=image.size,
            files=_count_files(image.files),
            tested=tested,
            warnings=tuple(warnings),
        )


def _count_files(files: FileSystem) -> int:
    return sum(inode.kind != InodeKind.DIRECTORY for _, inode in files.walk())


def assemble(
    lock: Lock, parts: Sequence[Part], context: BuildContext, thin: ThinBase | None = None
) -> Assembly:
    """Pack the parts, and merge them with the base unless the image is thin."""
    missing = [part for part in parts if not context.segments.has(part.inputs)]
    # A segment is no smaller than its download.
    require_free_space(context.segments.folder, sum(part.size for part in missing), "the cache")
    tree, python = Tree(lock.packer.block_size), None
    if thin:
        python = thin.python
    elif lock.base:
        for layer in bases.layers(lock.base, context):
            tree.add(layer)
        if lock.uses_base_python:
            python = bases.read_contents(tree, lock.base.variables).python
        _remove_base_environment(tree, python)
    for segment in _pack(parts, f"Packing {len(missing)} of {len(parts)} packages", context):
        name = segment.info.name
        was_folder = segment.info.kind == "files" and any(
            files.listdir(name) for files in filter(None, (tree, thin.files if thin else None))
        )
        tree.add(segment)
        if was_folder and not tree.listdir(name):
            raise SifkitError(
                f"a file under `files` would replace the folder {name}",
                hint=f"give its whole path: {name}/NAME",
            )
    warnings = settle_overwrites(lock, tree)
    variables = initial_variables(lock, tree)
    effects = run_scripts(lock, tree, variables, context)
    variables = final_variables(lock, variables, effects.variables)
    warnings += [*unrun_scripts(tree, lock.layout), *effects.warnings]
    last = skeleton(lock, tree, python, runtime_files(lock, variables), effects.files, thin)
    tree.add(context.segments.get(last.info, last.inputs, last.write))
    if thin:
        link_commands(tree)
    if layout_of(lock.layout).opens_package_folders:
        _open_package_folders(tree, Prefix(ENVIRONMENT, lock.python))
    if layout_of(lock.layout).dates_by_content:
        date_tree(tree.root, _package_dates(tree))
    partition: Literal["data", "overlay"] | None = None
    if thin:
        partition = "overlay" if describe(lock, thin, tree).overlay else "data"
    writer = ImageWriter(
        lock.name, lock.site, tree, documents(lock, variables, tree, thin), partition
    )
    return Assembly(tree, writer, warnings)


def _remove_base_environment(tree: Tree, python: bases.BasePython | None) -> None:
    """Remove the base's own /opt/env, unless the image uses the Python packages in it."""
    used = python and any(path.startswith(f"{ENVIRONMENT}/") for path in python.site_packages)
    if tree.lookup(ENVIRONMENT, follow=False) and not used:
        progress.warn(f"the base's {ENVIRONMENT} is replaced, so its packages are gone")
        tree.apply([SegmentEntry(Action.REMOVE, ENVIRONMENT, tree.root)])


def _open_package_folders(tree: Tree, prefix: Prefix) -> None:
    """A setuid runtime shows these folders as root's, so --writable-tmpfs alone would not help."""
    site_packages = tree.lookup(prefix.site_packages)
    pending = list(tree.children(site_packages).values()) if site_packages else []
    while pending:
        inode = pending.pop()
        if inode.kind == InodeKind.DIRECTORY:
            inode.mode = 0o1777
            pending += tree.children(inode).values()


def _package_dates(tree: Tree) -> dict[int, int]:
    """One date for all files of a package keeps the tables small, and none newer than another."""
    return {
        number: date_of(pin.sha256.encode())
        for number, pin in enumerate(segment.info.pin for segment in tree.segments)
        if isinstance(pin, CondaPin | PypiPin) and pin.sha256
    }


def _pack(parts: Sequence[Part], title: str, context: BuildContext) -> list[Segment]:
    """Each part's segment. The largest start first, so that all cores stay busy to the end."""
    with progress.task(title, sum(part.size for part in parts) or None, stays=True) as advance:

        def pack(part: Part) -> Segment:
            segment = context.segments.get(part.info, part.inputs, part.write)
            if correction := part.correction(segment):
                segment = context.segments.get(part.info, correction.inputs, correction.write)
            advance(part.size)
            return segment

        largest_first = sorted(parts, key=lambda part: -part.size)
        packed = context.gather(partial(pack, part) for part in largest_first)
    segments = dict(zip(largest_first, packed, strict=True))
    return [segments[part] for part in parts]


def _with_known_layout(source: LockFile) -> Lock:
    """The lock to store in the image. It must name a release that can rebuild the same bytes."""
    lock = source.lock
    if lock.layout <= LAYOUT:
        return lock
    progress.warn(
        f"{source.path} is for image layout {lock.layout}, and this sifkit writes {LAYOUT}: "
        f"the packages will be the same, but sifkit {lock.sifkit} gives the original bytes"
    )
    return lock.model_copy(update={"layout": LAYOUT, "sifkit": VERSION})


def _check_fit(file: BinaryIO, output: Path, lock: Lock, allow_unfit: bool) -> list[str]:
    image, strict = ImageFile(file, output), layout_of(lock.layout).requires_gpu_libraries
    report = check_image(image, lock.target.gpus, lock.site, require_gpu_libraries=strict)
    if report.errors and not (allow_unfit or lock.requirements.allow_unfit):
        raise SifkitError(
            "\nerror: ".join(report.errors),
            hint="to build it anyway, pass --allow-unfit or set `allow_unfit: true`",
        )
    return [*report.errors, *report.warnings]
