import json
import os

import pytest

from sifkit.sites.launcher import launcher_script
from tests.hpcrun.support import Plan, outline_image
from tests.support.commands import run


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """hpcrun as users get it: one file."""
    path = tmp_path_factory.mktemp("launcher") / "hpcrun"
    path.write_text(launcher_script())
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def plain_account(tmp_path, monkeypatch):
    """An empty home and temporary folder, and none of the developer's variables."""
    for name in set(os.environ) - {"PATH", "CI", "PYTEST_CURRENT_TEST", "XDG_DATA_HOME"}:
        monkeypatch.delenv(name)
    for name, folder in (("HOME", "home"), ("TMPDIR", "tmp"), ("PWD", "work")):
        (tmp_path / folder).mkdir()
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def outline(tmp_path):
    return outline_image(tmp_path / "outline.sif")


@pytest.fixture
def hpcrun(launcher, apptainer):
    """Run the launcher, with Apptainer unless `env` names another runtime."""

    def call(*arguments, env=None, prefix=(), **options):
        env = {"HPCRUN_RUNTIME": apptainer, **(env or {})}
        result = run(*prefix, launcher, *arguments, env=env, **options)
        assert "Traceback" not in result.stderr
        return result

    return call


@pytest.fixture
def plan(hpcrun, outline):
    def call(*flags, command=("python",), image=outline, **options):
        return Plan(hpcrun("--dry-run", *flags, image, *command, **options))

    return call


@pytest.fixture
def inside(hpcrun, runtime, python_image):
    """The value of a Python expression in a real image, under each real runtime."""

    def call(expression, *flags, arguments=(), env=None, **options):
        code = f"import json, locale, os, ssl, sys; print(json.dumps(({expression})))"
        env = {"HPCRUN_RUNTIME": runtime, **(env or {})}
        result = hpcrun(*flags, python_image, "python", "-c", code, *arguments, env=env, **options)
        call.messages = result.stderr
        return json.loads(result.stdout)

    return call
