import os

import pytest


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
