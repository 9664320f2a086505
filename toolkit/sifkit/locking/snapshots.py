"""Stand-ins for the user's project folders, for uv to read their metadata from."""

import tarfile
import tomllib
from pathlib import Path

import tomli_w

from sifkit import cache
from sifkit.packages.source.project import copy_project

DEFAULT_BUILD_SYSTEM = {
    "requires": ["setuptools"],
    "build-backend": "setuptools.build_meta:__legacy__",
    "backend-path": [],
}
# uv cannot be pointed at a folder within a local archive.
FORWARD = """
import importlib, operator, os, sys
os.chdir(FOLDER)
sys.path[:0] = map(os.path.abspath, PATH)
module, _, member = BACKEND.partition(":")
backend = importlib.import_module(module)
__getattr__ = (operator.attrgetter(member)(backend) if member else backend).__getattribute__
"""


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
            copy = copy_project(project, top := work / "project")
            tar.add(top if copy != top and _forward(top, copy) else copy, "project")
        return archive.as_uri()

    def restore(self, message: str) -> str:
        """`message` with the user's folders in the place of their archives."""
        for project, url in self._urls.items():
            message = message.replace(url, str(project))
        return message


def _forward(top: Path, project: Path) -> bool:
    """Make a repository's `top` build the `project` in it, if its version may come from git."""
    path = project / "pyproject.toml"
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        if "version" in table.get("project", ()):
            return False
        system = DEFAULT_BUILD_SYSTEM | table.get("build-system", {})
    except (ValueError, TypeError):  # uv will say what is wrong with it.
        return False
    facts = str(project.relative_to(top)), system["backend-path"], system["build-backend"]
    (top / "sifkit_forward.py").write_text(f"FOLDER, PATH, BACKEND = {facts!a}\n{FORWARD}")
    ours = system | {"build-backend": "sifkit_forward", "backend-path": ["."]}
    (top / "pyproject.toml").write_text(tomli_w.dumps({"build-system": ours}), encoding="utf-8")
    return True
