"""A spec while it is being read. Readers add to a draft, and all its faults are raised together."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from sifkit.core.errors import FormatError, did_you_mean
from sifkit.formats.text import Source, SourceLocation, Text
from sifkit.spec import limits
from sifkit.spec.model import Requirements, check_variable_name

UNORDERED = ("conda", "explicit", "pip", "constraints", "no_binary", "only_binary")


class LimitError(FormatError):
    """Reading stops here, whatever other faults there may be."""


@dataclass(frozen=True)
class SelectedExtras:
    """Which optional parts of a file the user wants."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    environment: str | None = None


@dataclass
class Reading:
    """What all the files of one spec share."""

    folder: Path
    faults: list[FormatError] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    open_files: list[Path] = field(default_factory=list)
    entries: int = 0


@dataclass
class Draft:
    reading: Reading
    name: str = ""
    values: dict[str, Any] = field(default_factory=dict)  # By field of `Requirements`.
    sites: dict[str, "Draft"] = field(default_factory=dict)
    pinned: set[str] = field(default_factory=set)  # The pip entries that came as a complete set.
    included: set[tuple[str, str]] = field(default_factory=set)

    def add(self, key: str, value: object) -> None:
        self.values.setdefault(key, []).append(value)

    def put(self, key: str, name: str, value: object) -> None:
        self.values.setdefault(key, {})[name] = value

    def add_package(self, key: str, entry: str, at: SourceLocation) -> None:
        if not entry.isprintable():  # An escape could otherwise start a line of its own.
            raise at.fault(f"{entry!a} holds a character that no package entry has")
        self.add(key, entry)
        self.reading.origins.setdefault(entry, str(at))

    def add_hashes(self, project: str, digests: Iterable[str]) -> None:
        if merged := {*self.values.get("hashes", {}).get(project, ()), *digests}:
            self.put("hashes", project, sorted(merged))

    def set_variable(self, name: Text, value: str) -> None:
        try:
            self.put("variables", check_variable_name(name), value)
        except ValueError as error:
            raise name.at.fault(str(error)) from None

    def notice(self, at: SourceLocation, message: str) -> None:
        self.reading.notices.append(at.say(message))

    def fail(self, fault: FormatError) -> None:
        self.reading.faults.append(fault)

    @contextmanager
    def entry(self, at: SourceLocation) -> Iterator[None]:
        """Read one entry; if it is at fault, note that and go on to the next."""
        self.reading.entries += 1
        if self.reading.entries > limits.ENTRIES:
            raise LimitError(f"{at}: the spec has more than {limits.ENTRIES:,} entries, the limit")
        try:
            yield
        except LimitError:
            raise
        except FormatError as fault:
            self.fail(fault)

    def each(self, entries: Iterable[Text], read: Callable[["Draft", Text], object]) -> None:
        for entry in entries:
            with self.entry(entry.at):
                read(self, entry)

    @contextmanager
    def opening(self, path: Path, at: SourceLocation) -> Iterator[Source]:
        """Load a file that the line at `at` includes, refusing cycles and long chains."""
        chain = self.reading.open_files
        if self.is_open(path):
            cycle = " -> ".join(map(str, [*chain, path]))
            raise at.fault(f"these files include each other: {cycle}; remove this line")
        if len(chain) > limits.INCLUDE_DEPTH:
            raise LimitError(f"{at}: includes go more than {limits.INCLUDE_DEPTH} deep, the limit")
        source = Source.load(path)
        chain.append(path)
        try:
            yield source
        finally:
            chain.pop()

    def is_open(self, path: Path) -> bool:
        return os.path.realpath(path) in map(os.path.realpath, self.reading.open_files)

    def relative(self, path: Path) -> str:
        """`path` as seen from the spec's folder."""
        path, folder = path.absolute(), self.reading.folder.absolute()
        if path.is_relative_to(folder) and ".." not in path.relative_to(folder).parts:
            return str(path.relative_to(folder))
        # Past a symlink, `..` is not the folder that it seems to be.
        return os.path.relpath(os.path.realpath(path), os.path.realpath(folder))

    def requirements(self) -> dict[str, Any]:
        """The values in normal form: without repeats, and sorted where order means nothing."""
        result = dict(self.values)
        for key, value in result.items():
            if isinstance(value, dict):
                result[key] = dict(sorted(value.items()))
            elif key in UNORDERED:
                result[key] = sorted(set(value))
            elif isinstance(value, list):
                result[key] = list(dict.fromkeys(value))
        return {key: result[key] for key in Requirements.model_fields if key in result}


def beside(name: Text) -> Path:
    """The path that `name` means in the file that holds it, which may come from Windows."""
    path = name.at.path.parent / os.path.expanduser(name)
    return path if os.path.exists(path) else name.at.path.parent / name.replace("\\", "/")


def existing(name: Text) -> Path:
    if not os.path.exists(path := beside(name)):
        raise name.at.fault(f"{path} does not exist; paths are relative to the file that has them")
    return path


def normalize(name: str) -> str:
    """The one spelling of a project, extra or group name."""
    return canonicalize_name(name)


def check_known(kind: str, name: str, known: Collection[str], at: SourceLocation) -> None:
    if name not in known:
        advice = did_you_mean(name, known) if known else "it has none"
        raise at.fault(f"unknown {kind} '{name}'; {advice}")
