import shutil
import sys

import pytest

from tests.sources.making import commit
from tests.support.commands import run
from tests.support.tools import ROOT


@pytest.fixture(params=["wheel", "git"])
def package(request, tmp_path):
    """What a user gives to `pip install`, made from the last commit. It needs no checkout."""
    repository = tmp_path / "download/sifkit"
    # pip's partial clone of a shallow repository never ends, so this one has a history of its own.
    repository.mkdir(parents=True)
    run("git", "archive", "--output", archive := tmp_path / "source.tar", "HEAD", cwd=ROOT)
    run("tar", "--extract", "--file", archive, cwd=repository)
    if request.param == "git":
        commit(repository)
        return f"git+{repository.as_uri()}"
    uv = sys.executable, "-m", "uv"
    run(*uv, "build", "--wheel", "--out-dir=..", cwd=repository, env={"UV_SYSTEM_CERTS": "1"})
    shutil.rmtree(repository)
    [wheel] = repository.parent.glob("*.whl")
    return str(wheel)
