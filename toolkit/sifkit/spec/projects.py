"""What a project's folder tells us: its version of Python, and whether its source is there."""

import os
import re

from packaging.specifiers import SpecifierSet

from sifkit.formats.text import Text, TextFile
from sifkit.spec.conda_entries import python_version
from sifkit.spec.draft import SpecDraft, normalize
from sifkit.spec.tables import Table

SIGNS_OF_CODE = ("src", "python", "CMakeLists.txt", "meson.build", "Cargo.toml")


def read_python(draft: SpecDraft, requires_python: Text) -> None:
    """Set Python to `requires_python`, or to a .python-version file's version in that range."""
    at = requires_python.at
    try:
        allowed = SpecifierSet(requires_python)
    except ValueError:
        raise at.error(f"'{requires_python}' is not a range of versions; write >=3.10") from None
    if allowed:
        draft.values["python"] = python_version(Text(str(allowed), at), pep440=True)
    if os.path.isfile(path := at.path.with_name(".python-version")):
        pinned = next(TextFile.load(path).lines(), "")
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


def skip_if_source_missing(draft: SpecDraft, name: Text, path: str) -> bool:
    """True, with a notice, if `path` is the lock's own project and its source code is missing."""
    folder = name.at.path.parent
    if os.path.normpath(path) != "." or os.path.isfile(folder / "setup.py"):
        return False
    pyproject = folder / "pyproject.toml"
    if os.path.isfile(pyproject) and has_source(Table.from_toml(TextFile.load(pyproject))):
        return False
    note_missing_source(draft, name)
    return True


def note_missing_source(draft: SpecDraft, name: Text) -> None:
    draft.notice(name.at, f"installing only the dependencies: found no source of '{name}' here")
