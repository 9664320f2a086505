"""Stand-ins for the user's project folders, for uv to read their metadata from."""

import re
import tarfile
from pathlib import Path
from urllib.parse import quote

from sifkit import cache
from sifkit.packages.source.project import copy_project


class Snapshots:
    """Given a folder, uv would let its backend litter it, and would not say what its version is."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._urls: dict[Path, str] = {}
        self.originals: dict[Path, Path] = {}  # Each archive's project.

    def url(self, project: Path) -> str:
        if project not in self._urls:
            self._urls[project] = self._take(project)
        return self._urls[project]

    def _take(self, project: Path) -> str:
        archive = self._folder / f"project{len(self.originals)}.tar.gz"
        self.originals[archive] = project
        with cache.scratch() as work, tarfile.open(archive, "w:gz", compresslevel=0) as tar:
            inner = copy_project(project, work / "project").relative_to(work / "project")
            tar.add(work / "project", "project")
        return archive.as_uri() + (f"#subdirectory={quote(str(inner))}" if inner.name else "")

    def restore(self, message: str) -> str:
        """`message` with the user's folders in the place of their archives."""
        for archive, project in self.originals.items():
            pattern = rf"(file://)?[^\s`]*/{re.escape(archive.name)}(#subdirectory=[^\s`]*)?"
            message = re.sub(pattern, str(project).replace("\\", r"\\"), message)
        return message
