"""Look for a shared library in an image as glibc's loader would."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from posixpath import dirname

from sifkit.errors import FormatError
from sifkit.formats import ldcache
from sifkit.formats.elf import Binary
from sifkit.formats.squashfs import FileSystem

DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu")
ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})")


class Loader:
    def __init__(self, files: FileSystem, variables: Mapping[str, str]) -> None:
        self._resolve = cache(files.resolve)
        self._library_path = variables.get("LD_LIBRARY_PATH", "").split(":")
        self._cache: dict[str, str] = {}
        with suppress(FormatError):  # The loader, too, goes on without a cache that it cannot read.
            self._cache = ldcache.parse(files.read_bytes(ldcache.PATH) or b"")

    def find(self, library: str, path: str, binary: Binary) -> str | None:
        """The real path of the file that `binary`, which is at `path`, gets for `library`."""
        if "/" in library:
            candidates = [library]
        else:
            rpath = () if binary.runpath else binary.rpath
            folders = (*rpath, *self._library_path, *binary.runpath)
            candidates = [f"{folder}/{library}" for folder in folders if folder]
            candidates.append(self._cache.get(library, ""))
            candidates += (f"{folder}/{library}" for folder in DEFAULT_FOLDERS)
        for candidate in candidates:
            absolute = ORIGIN.sub(lambda _: dirname(path), candidate)
            if absolute.startswith("/") and (found := self._resolve(absolute)):
                return found
        return None
