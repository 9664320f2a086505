"""What a project's folder adds to its files: a pinned Python, and the project's own code."""

import os
import re

from packaging.specifiers import SpecifierSet

from sifkit.formats.text import Source, Text
from sifkit.spec.conda_entries import python_version
from sifkit.spec.draft import Draft, normalize
from sifkit.spec.tables import Table

SIGNS_OF_CODE = ("src", "python", "CMakeLists.txt", "meson.build", "Cargo.toml")


def read_python(draft: Draft, requires_python: Text) -> None:
    """Take the version in a .python-version beside the file if it is allowed, else the range."""
    at = requires_python.at
    try:
        allowed = SpecifierSet(requires_python)
    except ValueError:
        raise at.fault(f"'{requires_python}' is not a range of versions; write >=3.10") from None
    if allowed:
        draft.values["python"] = python_version(Text(str(allowed), at), pep440=True)
    if os.path.isfile(path := at.path.with_name(".python-version")):
        pinned = next(Source.load(path).lines(), "")
        if re.fullmatch(r"3\.[0-9]{1,2}(\.[0-9]{1,2})?", pinned) and pinned in allowed:
            draft.values["python"] = pinned


def has_source(pyproject: Table) -> bool:
    """Whether a pyproject.toml describes a package whose code lies beside it."""
    folder = pyproject.source.path.parent
    if (
        pyproject.source.path.name != "pyproject.toml"
        or pyproject.get("tool.uv", dict).get("package") is False
        or pyproject.get("tool.poetry", dict).get("package-mode") is False
    ):
        return False
    module = normalize(pyproject.text("project.name")).replace("-", "_")
    packages = {
        path.parent.name.lower()
        for pattern in ("*/__init__.py", "src/*/__init__.py")
        for path in folder.glob(pattern)
    }
    if module in packages or os.path.isfile(folder / "setup.py"):
        return True
    if "build-system" not in pyproject:  # A folder of scripts, most likely.
        return False
    modules = (f"{name}.py" for name in (module, *pyproject.texts("tool.setuptools.py-modules")))
    return bool(packages - {"tests", "test", "docs"}) or any(
        name and os.path.exists(folder / name) for name in (*SIGNS_OF_CODE, module, *modules)
    )


def came_without_source(draft: Draft, name: Text, path: str) -> bool:
    """Whether a lock's package at `path` is the lock's own project, whose code is not here."""
    folder = name.at.path.parent
    if os.path.normpath(path) != "." or os.path.isfile(folder / "setup.py"):
        return False
    pyproject = folder / "pyproject.toml"
    if os.path.isfile(pyproject) and has_source(Table.from_toml(Source.load(pyproject))):
        return False
    note_missing_source(draft, name)
    return True


def note_missing_source(draft: Draft, name: Text) -> None:
    draft.notice(name.at, f"took the dependencies alone: found no package '{name}' beside it")
