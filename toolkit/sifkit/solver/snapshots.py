"""Stand-ins for the user's project folders, for uv to read their metadata from."""

import tarfile
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from sifkit.core import cache, progress
from sifkit.core.errors import FormatError
from sifkit.packages.source.project import copy_project

LARGE = 200_000_000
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
        """Archives that are in `folder` already are used again, as is what uv learnt of them."""
        self._folder = folder.resolve()
        self.originals: dict[Path, Path] = {}  # Each archive's project.

    def url(self, project: Path) -> str:
        archive = self._folder / f"project{cache.key(str(project))[:16]}.tar.gz"
        self.originals[archive] = project
        if not archive.exists():
            pyproject = _read_pyproject(project)
            with cache.scratch() as work, tarfile.open(archive, "w:gz", compresslevel=0) as tar:
                copy = copy_project(project, top := work / "project")
                tar.add(top if copy != top and _forward(top, copy, pyproject) else copy, "project")
            if (size := archive.stat().st_size) > LARGE:
                progress.warn(
                    f"{project} holds {progress.human_size(size)}, which each lock and build "
                    "copies; name what is not source in a .gitignore"
                )
        return archive.as_uri()

    def restore(self, message: str) -> str:
        """`message` with the user's folders in the place of their archives."""
        for archive, project in self.originals.items():
            message = message.replace(archive.as_uri(), str(project))
        return message


def _read_pyproject(project: Path) -> dict[str, Any]:
    path = project / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid TOML: {error}") from None


def _forward(top: Path, project: Path, pyproject: dict[str, Any]) -> bool:
    """Make a repository's `top` build the `project` in it, if its version may come from git."""
    try:
        if "version" in pyproject.get("project", ()):
            return False
        system = DEFAULT_BUILD_SYSTEM | pyproject.get("build-system", {})
    except TypeError:  # uv will say what is wrong with it.
        return False
    facts = str(project.relative_to(top)), system["backend-path"], system["build-backend"]
    (top / "sifkit_forward.py").write_text(f"FOLDER, PATH, BACKEND = {facts!a}\n{FORWARD}")
    ours = system | {"build-backend": "sifkit_forward", "backend-path": ["."]}
    (top / "pyproject.toml").write_text(tomli_w.dumps({"build-system": ours}), encoding="utf-8")
    return True
