"""A project whose metadata names a folder inside it, as Poetry's path dependencies do."""

import sifkit
from tests.spec.samples import write

POETRY = """\
[tool.poetry]
name = "study"
version = "1"
dependencies.lab-tools.path = "lib"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
SETUP = 'from setuptools import setup\nsetup(name="lab-tools", version="2")'


def test_both_projects_are_locked(tmp_path):
    write(tmp_path, {"pyproject.toml": POETRY, "study.py": "", "lib/setup.py": SETUP})
    [locked] = sifkit.lock(tmp_path)
    assert (locked.versions["study"], locked.versions["lab-tools"]) == ("1", "2")
