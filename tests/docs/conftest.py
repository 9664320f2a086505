import sys

import pytest

from tests.support.commands import run
from tests.support.tools import ROOT


@pytest.fixture(params=["wheel", "git"])
def package(request, tmp_path):
    """What a user gives to `pip install`, made from the last commit. It needs no checkout."""
    repository = tmp_path / "download/sifkit"
    run("git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), repository)
    if request.param == "git":
        return f"git+{repository.as_uri()}"
    uv = sys.executable, "-m", "uv"
    run(*uv, "build", "--wheel", "--out-dir=..", cwd=repository, env={"UV_SYSTEM_CERTS": "1"})
    run("rm", "--recursive", "--force", repository)
    [wheel] = repository.parent.glob("*.whl")
    return str(wheel)
