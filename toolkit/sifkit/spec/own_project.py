"""Leave the user's own project out of a spec, and keep the packages that it depends on."""

import hashlib
import os
import re
from pathlib import Path

from sifkit.formats.text import TextFile
from sifkit.spec.draft import SelectedExtras, SpecDraft
from sifkit.spec.pip_entries import local_path
from sifkit.spec.readers.pyproject_dependencies import Dependencies, lists_dependencies
from sifkit.spec.tables import Table

LOCAL_ENTRY = re.compile(
    r"(?:[\w.-]+(?:\[(?P<extras>[^\]]*)\])? @ )?(?P<url>file:[^\[ ]*)"
    r"(?:\[(?P<later_extras>[^\]]*)\])?(?: ; (?P<marker>.*))?"
)
# The files from which a build backend usually takes a project's dependencies.
DEPENDENCY_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "*requirements*.txt",
    "*requirements*.in",
    "requirements/*.txt",
)


def leave_out_own_project(draft: SpecDraft) -> None:
    """The user's own project is one whose folder holds the spec, or a file named in `from`."""
    for entry in dict.fromkeys(draft.values.get("pip", ())):
        if not (local := LOCAL_ENTRY.fullmatch(entry)):
            continue
        name = local_path(local["url"])
        folder = draft.shared.folder / name
        if not any(path.is_relative_to(folder.resolve()) for path in draft.shared.spec_folders):
            continue
        is_listed = entry in draft.pinned | draft.expanded or draft.values.get("no_deps")
        extras = tuple(filter(None, (local["extras"] or local["later_extras"] or "").split(",")))
        if is_listed or (not local["marker"] and _add_dependencies(draft, folder, extras)):
            draft.values["pip"] = [other for other in draft.values["pip"] if other != entry]
        else:
            draft.put("dependencies_only", name, _digest_of_dependency_files(folder))


def _add_dependencies(draft: SpecDraft, folder: Path, extras: tuple[str, ...]) -> bool:
    """Add those that pyproject.toml lists. False if only the build backend knows them all."""
    if not os.path.isfile(path := folder / "pyproject.toml"):
        return False
    document = Table.from_toml(TextFile.load(path))
    if not lists_dependencies(document):
        return False
    lists = Dependencies(draft, document, SelectedExtras(extras))
    lists.add_chosen()
    return not lists.incomplete


def _digest_of_dependency_files(folder: Path) -> str:
    paths = sorted({path for pattern in DEPENDENCY_FILES for path in folder.glob(pattern)})
    texts = (TextFile.load(path).text for path in paths if path.is_file())
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()
