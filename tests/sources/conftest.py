import os

import pytest

from tests.support import commands
from tests.support import in_process as this_process


@pytest.fixture
def index(project):
    return project.index


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home, for a test to put the user's settings in."""
    for name in list(os.environ):
        if name.startswith(("UV_", "CONDA", "MAMBA", "XDG_CONFIG", "NETRC")):
            monkeypatch.delenv(name)
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def in_process(monkeypatch):
    """Lock and build in this interpreter, which is quicker and can be patched."""

    def sifkit(command, *arguments, **options):
        runner = commands if command == "run" else this_process  # `run` replaces its process.
        return runner.sifkit(command, *arguments, **options)

    monkeypatch.setattr("tests.support.project.sifkit", sifkit)
