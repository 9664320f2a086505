"""Build an image again from the lock inside it, and compare the two."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from sifkit import bases
from sifkit.building.image import assemble
from sifkit.building.link import ImageWriter
from sifkit.building.parts import Part, Parts
from sifkit.context import BuildContext
from sifkit.core import progress
from sifkit.core.errors import SifkitError
from sifkit.core.files import atomic_output
from sifkit.core.version import LAYOUT, VERSION
from sifkit.imagefile import ImageFile
from sifkit.lockfile import Lock
from sifkit.net import NotFoundError
from sifkit.packages.fetcher import PackageFetcher
from sifkit.provenance import verify
from sifkit.provenance.contents import differing_files
from sifkit.provenance.extract import SegmentExtractor, why_not_rebuildable
from sifkit.segments import Tree

DOCUMENTS = "the image's documents"


@dataclass(frozen=True)
class Difference:
    package: str
    cause: str
    files: dict[str, str]  # Each path, and how it differs.


@dataclass(frozen=True)
class Reproduction:
    verdict: Literal["identical", "repacked", "different"]
    sha256: str  # Of the rebuilt image, as is the identity.
    identity: str
    signed: bool  # The original is, or once was; no rebuild can be.
    rebuilt: int
    carried: dict[str, str]  # Each part that was taken from the original, and why.
    differences: list[Difference]


def reproduce(
    image: ImageFile, *, folder: Path, output: Path | None = None, offline: bool = False
) -> Reproduction:
    """`folder` holds a local base's files. The rebuilt image is written only to `output`."""
    lock, faults = image.lock, verify.find_faults(image)
    if output and output.exists() and output.samefile(str(image.name)):
        raise SifkitError(f"the rebuilt image would replace {output}", hint="name another with -o")
    if lock.layout != LAYOUT:
        progress.warn(f"{_other_layout(lock)}; the content can still be compared")
    _require_base(lock, folder)
    reasons = why_not_rebuildable(lock)
    with ExitStack() as stack:
        file = stack.enter_context(atomic_output(output)) if output else None
        context = stack.enter_context(
            BuildContext.open(folder, lock.packer, offline=offline, fresh=True)
        )
        parts = _carry(image, list(Parts(lock, context)), reasons, faults)
        _fetch(lock, reasons, context)
        tree, layout = assemble(lock, parts, context)
        sha256 = layout.write(file) if file else layout.sha256()
        identical = not faults and layout.identity == image.identity
        differences = [] if identical else list(_differences(image, tree, layout, faults))
    return Reproduction(
        verdict="identical" if identical else "different" if differences else "repacked",
        sha256=sha256,
        identity=layout.identity,
        signed=image.is_signed or (image.has_grown and not faults),
        rebuilt=reasons.count(None),
        carried={part.label: why for part, why in zip(parts, reasons, strict=True) if why},
        differences=differences,
    )


def _require_base(lock: Lock, folder: Path) -> None:
    """Before the downloads, which may take long."""
    if not lock.base:
        return
    if not bases.is_current(lock.base, folder):
        raise SifkitError(
            f"the image's base is {lock.base.source}, and in {folder.absolute()} "
            "that is missing or is not as it was locked",
            hint="name the folder that holds the author's spec and base with --folder",
        )
    bases.preflight(lock.base)


def _carry(
    image: ImageFile, parts: list[Part], reasons: Sequence[str | None], faults: list[verify.Fault]
) -> list[Part]:
    if not (numbers := [number for number, why in enumerate(reasons) if why]):
        return parts
    needed = {"superblock", "tables", verify.INDEX, *(parts[number].label for number in numbers)}
    if lost := [fault for fault in faults if fault.part in needed]:
        raise SifkitError(
            f"{verify.describe(image, lost)}\nso what is local cannot be carried over",
            hint="copy or pull it again",
        )
    extractor = SegmentExtractor(image)
    return [extractor.carry(part, n) if reasons[n] else part for n, part in enumerate(parts)]


def _fetch(lock: Lock, reasons: Sequence[str | None], context: BuildContext) -> None:
    """Download everything first, so that all that has vanished is named, not just the first."""
    fetcher = PackageFetcher(context)
    jobs = [partial(fetcher.conda, pin) for pin in (*lock.system, *lock.conda)]
    jobs += [partial(fetcher.pypi, pin) for pin in lock.pypi]
    jobs = [job for job, why in zip(jobs, reasons, strict=False) if not why]
    with progress.task(f"Fetching {len(jobs)} packages", len(jobs)) as advance:

        def attempt(job: Callable[[], Path]) -> str | None:
            try:
                job()
            except NotFoundError as error:
                return str(error)
            advance(1)
            return None

        gone = list(filter(None, context.gather(partial(attempt, job) for job in jobs)))
    if gone:
        raise NotFoundError(
            "the image cannot be rebuilt, since packages have vanished upstream:\n  "
            + "\n  ".join(gone),
            hint="set a mirror that kept them; the image itself still verifies and runs",
        )


def _differences(
    image: ImageFile, tree: Tree, layout: ImageWriter, faults: list[verify.Fault]
) -> Iterator[Difference]:
    damage = dict(faults)
    by_package = defaultdict[str, dict[str, str]](dict)
    if not damage.keys() & {"superblock", "tables"}:
        for package, path, how in differing_files(image, tree):
            by_package[package][path] = how
    if image.lock.layout == LAYOUT:  # Another layout has other documents for the same content.
        ours = {extent.name: extent.sha256 for extent in layout.extents[len(tree.segments) + 2 :]}
        theirs = {e.name: e.sha256 for e in image.index.extents[len(image.segments) + 2 :]}
        changed = sorted({name for name, _ in ours.items() ^ theirs.items()})
        if changed and not by_package:  # Otherwise they merely follow from the files.
            by_package[DOCUMENTS] = dict.fromkeys(changed, "content")
    for package in sorted(by_package.keys() | damage.keys()):
        files = by_package[package]
        if package in damage:
            yield Difference(package, f"the image is damaged: {damage[package]}", files)
        else:
            yield Difference(package, _likely_cause(image.lock, package, files), files)


def _likely_cause(lock: Lock, package: str, files: dict[str, str]) -> str:
    if lock.base and not lock.base.reproducible and package.endswith(lock.base.source):
        return f"the commands in {lock.base.source} ran again, and gave another result"
    if lock.layout != LAYOUT:
        return _other_layout(lock)
    if all(path.endswith(".pyc") for path in files):
        return "Python compiled the same sources to other bytecode"
    if package == "skeleton" and any(path.startswith("/.singularity.d/env/") for path in files):
        return "conda's activation scripts, which run on the build host, set other variables here"
    if package == "skeleton" and lock.base and not lock.base.reproducible:
        return f"these follow from the base, and the commands in {lock.base.source} ran again"
    if lock.sifkit != VERSION:
        return f"sifkit {lock.sifkit} made the image, and this is {VERSION}; try that release"
    return "the image was not built from the lock that it holds, or was altered afterwards"


def _other_layout(lock: Lock) -> str:
    return (
        f"the image has layout {lock.layout} and this sifkit writes {LAYOUT}, "
        f"so use sifkit {lock.sifkit} for the original bytes"
    )
