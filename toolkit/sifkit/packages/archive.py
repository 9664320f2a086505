"""Read a conda package as a stream, in either format: .conda or .tar.bz2."""

import bz2
import json
import shlex
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard

from sifkit.core.errors import FormatError

INFO_FILES = ("info/index.json", "info/paths.json", "info/link.json", "info/has_prefix")
OLD_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
READ_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zstandard.ZstdError, EOFError, StopIteration)


class Placeholder(NamedTuple):
    """The prefix that a file was built for."""

    text: bytes
    binary: bool


class CondaArchive:
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def index(self) -> dict[str, Any]:
        if not (index := self._json("index")):
            raise FormatError("it is not a conda package: it has no info/index.json")
        return index

    @cached_property
    def sizes(self) -> dict[str, int]:
        paths = self._json("paths").get("paths", [])
        return {entry["_path"]: entry.get("size_in_bytes", 0) for entry in paths}

    @cached_property
    def placeholders(self) -> dict[str, Placeholder]:
        found = {}
        for line in self._info.get("info/has_prefix", b"").decode().splitlines():
            if words := [word.strip('"') for word in shlex.split(line, posix=False)]:
                text, mode, path = words if len(words) == 3 else (OLD_PLACEHOLDER, "", words[0])
                found[path] = Placeholder(text.encode(), mode == "binary")
        for entry in self._json("paths").get("paths", []):
            if text := entry.get("prefix_placeholder"):
                binary = entry.get("file_mode") == "binary"
                found[entry["_path"]] = Placeholder(text.encode(), binary)
        return found

    @cached_property
    def noarch_python(self) -> dict[str, Any] | None:
        """The installation settings of a `noarch: python` package. None for other packages."""
        noarch: dict[str, Any] = self._json("link").get("noarch", {})
        return noarch if "python" in (noarch.get("type"), self.index.get("noarch")) else None

    def members(self) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
        """Yield the entries to install. Read each file's content before taking the next entry."""
        return (item for item in self._read("pkg") if item[0].name.partition("/")[0] != "info")

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._info.get(f"info/{name}.json", b"{}")))
        except (ValueError, TypeError):
            raise FormatError(f"its info/{name}.json is damaged") from None

    @cached_property
    def _info(self) -> dict[str, bytes]:
        files = {}
        with closing(self._read("info")) as members:
            for member, content in members:
                if member.name in INFO_FILES and content:
                    files[member.name] = content.read()
                elif not member.name.startswith("info") and files.keys() >= {*INFO_FILES[:2]}:
                    break  # A .tar.bz2 nearly always has its info files first.
        return files

    def _read(self, part: str) -> Generator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
        try:
            with ExitStack() as stack:
                file: IO[bytes] = stack.enter_context(self._path.open("rb"))
                old_format = file.read(3) == b"BZh"
                file.seek(0)
                if old_format:
                    file = bz2.BZ2File(file)
                else:
                    outer = zipfile.ZipFile(file)
                    inner = outer.open(next(n for n in outer.namelist() if n.startswith(part)))
                    decompressor = zstandard.ZstdDecompressor()
                    file = decompressor.stream_reader(inner, read_across_frames=True)
                # Mode "r|" would copy every byte through a small buffer; we only seek forwards.
                with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:
                    while member := tar.next():
                        member.name = member.name.removeprefix("./")
                        yield member, tar.extractfile(member) if member.isreg() else None
        except READ_ERRORS as error:
            raise FormatError(f"it is not a valid conda package: {error}") from None
