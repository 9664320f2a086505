"""From a path to a spec: pick the reader, then put what it found in normal form."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from sifkit.core.errors import FormatError
from sifkit.formats.text import Source, SourceLocation, Text
from sifkit.spec import (
    conda_files,
    detect,
    installed,
    native,
    pixi,
    pylock,
    pyproject,
    requirements_txt,
    uv_lock,
)
from sifkit.spec.conda_entries import settle_channels
from sifkit.spec.draft import Draft, Reading, SelectedExtras, existing, normalize
from sifkit.spec.model import Spec, SpecFile

# These say which tool wrote a file, and nothing about what is in it.
TOOL_NAMES = ("sifkit", "pyproject", "pylock", "pixi", "uv", "venv")


def read_spec(
    path: Path,
    *,
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
    environment: str | None = None,
) -> SpecFile:
    """Read a spec file, a project folder or an installed environment.

    `extras` and `groups` add optional dependencies, and `environment` picks one of a pixi.lock.
    Raises one `FormatError` that lists every fault with its file and line.
    """
    choice = SelectedExtras(
        tuple(map(normalize, extras)), tuple(map(normalize, groups)), environment
    )
    draft = Draft(reading := Reading(Path()))
    path = _choose_file(draft, path)
    if path.name in ("", ".."):  # An environment that is named by where the user stands.
        path = path.resolve()
    reading.folder = path.parent
    with draft.entry(SourceLocation(path)):
        _read(draft, path, SourceLocation(path), choice)
    if reading.faults:
        messages = dict.fromkeys(str(fault) for fault in reading.faults)
        hints = dict.fromkeys(fault.hint for fault in reading.faults if fault.hint)
        raise FormatError("\n".join(messages), hint="\n".join(hints) or None)
    folder = path.parent.resolve()
    spec = _finish(draft, folder / path.name)
    return SpecFile(spec, path, folder, reading.origins, tuple(dict.fromkeys(reading.notices)))


def _choose_file(draft: Draft, path: Path) -> Path:
    if not os.path.isdir(path) or detect.is_environment(path):
        return path
    found = [spec for spec in detect.specs_in(path) if not draft.is_open(spec)]
    if not found:
        raise detect.no_spec_in(path)
    others = f", not {' or '.join(other.name for other in found[1:])}" if found[1:] else ""
    draft.notice(SourceLocation(path), f"took {found[0].name}{others}")
    return found[0]


def _include(draft: Draft, name: Text, choice: SelectedExtras) -> None:
    _read(draft, _choose_file(draft, existing(name)), name.at, choice)


# Each format's reader, and the parts of a `SelectedExtras` that it knows.
READERS: dict[str, tuple[Callable[[Draft, Source, SelectedExtras], None], tuple[str, ...]]] = {
    "sifkit": (partial(native.read, include=_include), ("extras", "groups", "environment")),
    "environment": (conda_files.read_environment, ()),
    "explicit": (conda_files.read_explicit, ()),
    "conda list": (conda_files.read_list, ()),
    "requirements": (requirements_txt.read, ()),
    "pyproject": (pyproject.read, ("extras", "groups")),
    "pylock": (pylock.read, ("extras", "groups")),
    "uv.lock": (uv_lock.read, ("extras", "groups")),
    "pixi.lock": (pixi.read, ("environment",)),
}


def _read(draft: Draft, path: Path, at: SourceLocation, choice: SelectedExtras) -> None:
    if detect.is_environment(path):
        _check_choice(choice, (), path)
        installed.read(draft, path)
        return
    with draft.opening(path, at) as source:
        read, known = READERS[detect.format_of(source)]
        _check_choice(choice, known, path)
        read(draft, source, choice)


def _check_choice(choice: SelectedExtras, known: tuple[str, ...], path: Path) -> None:
    for part, value in vars(choice).items():
        if value and part not in known:
            raise SourceLocation(path).fault(
                f"has no {part} to choose",
                hint="extras and groups are for pyproject.toml, uv.lock and pylock.toml; "
                "an environment is for pixi.lock",
            )


def _finish(draft: Draft, path: Path) -> Spec:
    parts = [draft, *draft.sites.values()]
    # A package added to a lock needs its dependencies resolved; the lock's pins still hold.
    complete = all(part.pinned.issuperset(part.values.get("pip", ())) for part in parts)
    for part in parts:
        if complete and part.pinned:
            part.values.setdefault("no_deps", True)
        part.values["channels"] = settle_channels(part.values.get("channels", []))
    if not draft.sites and not any(draft.requirements().values()):
        draft.notice(SourceLocation(path), "lists no packages, so the image will hold Python alone")
    sites = {name: site.requirements() for name, site in sorted(draft.sites.items())}
    return Spec.parse(
        {"name": _name(draft.name, path), **draft.requirements(), "sites": sites}, path
    )


def _name(given: str, path: Path) -> str:
    """A name that is safe for a file.

    A stem is preferred to the folder's name, so that a lock stays fresh in another checkout.
    """
    stem = path.name if os.path.isdir(path) else path.stem
    words = [word for word in stem.split(".") if word and word.lower() not in TOOL_NAMES]
    for name in (given, ".".join(words), path.parent.name):
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))  # No accents.
        if safe := re.sub(r"[^A-Za-z0-9._-]+", "-", plain)[:100].strip("._-"):
            return safe
    return "environment"
