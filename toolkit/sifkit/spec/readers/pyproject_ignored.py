"""Tell the user of each setting in a pyproject.toml that bears on packages and is not followed."""

import difflib
import os

from sifkit.spec.draft import SpecDraft
from sifkit.spec.readers.pyproject_poetry import uses_poetry_tables
from sifkit.spec.tables import Table

PROJECT_KEYS = ("requires-python", "dependencies", "optional-dependencies", "dynamic")
NAME_INDEXES = "name its indexes under `extra_index_urls` in a sifkit.yaml, or give sifkit the"
IN_UV_LOCK = "to keep its effect, run `uv lock` and give sifkit the uv.lock"
UV_KEYS = (
    "config-settings", "dependency-metadata",
    "exclude-dependencies", "exclude-newer-package", "no-binary", "no-binary-package", "no-build",
    "no-build-package", "no-index", "no-sources", "override-dependencies", "pip", "prerelease",
    "resolution",
)  # fmt: skip
ADVICE = {
    "tool.uv.build-constraint-dependencies": "list them under `build_constraints` in a sifkit.yaml",
    **{f"tool.uv.{key}": IN_UV_LOCK for key in UV_KEYS},
    "tool.pdm.source": f"{NAME_INDEXES} pdm.lock",
    "tool.pdm.resolution": "to keep its effect, run `pdm lock` and give sifkit the pdm.lock",
    "tool.poetry.source": f"{NAME_INDEXES} poetry.lock",
    "tool.poetry.dependencies": "to keep its effect, give sifkit the poetry.lock",
    "tool.rye.sources": f"{NAME_INDEXES} requirements.lock",
    "tool.pixi": "to use it, pass --environment default",
    "tool.conda-lock": "to use it, give sifkit the conda-lock.yml",
}


def note_ignored(draft: SpecDraft, document: Table) -> None:
    source = document.source
    for setting, advice in ADVICE.items():
        parent, _, key = setting.rpartition(".")
        is_followed = parent == "tool.poetry" and uses_poetry_tables(document)
        if key in document.table(parent) and not is_followed:
            draft.notice(source.find(key).at, f"ignored {setting}; {advice}")
    for key in document.table("project").data:
        near = difflib.get_close_matches(key.lower(), PROJECT_KEYS, n=1, cutoff=0.7)
        if near and key not in PROJECT_KEYS:
            draft.notice(source.find(key).at, f"ignored '{key}'; did you mean '{near[0]}'?")
    for lock in ("poetry.lock", "pdm.lock", "uv.lock"):
        if os.path.isfile(source.path.with_name(lock)):
            draft.notice(source.at, f"to keep the versions in {lock}, give sifkit that file")
