"""`lock`, `build` and `pack` stop at a secret, until the user allows it by name."""

import os
import shlex
import stat
from pathlib import Path

import pytest

import sifkit as api
from sifkit.image import open_image
from sifkit.userfiles import hashes, secret_search
from tests.provenance.studies import Study
from tests.sources.making import publish_backend, tiny_project, write
from tests.support.in_process import sifkit
from tests.support.secrets import token
from tests.support.tools import require_root
from tests.support.wheels import make_wheel

TOKEN = token()


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def refused(*arguments):
    """The flags that the error suggests."""
    messages = sifkit(*arguments, status=1).stderr
    assert TOKEN not in messages
    assert "sifkit job --secret NAME" in messages
    return shlex.split(messages.partition("may be shared, add ")[2].partition("\n")[0])


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"variables": {"HF_TOKEN": TOKEN[3:9]}}, "HF_TOKEN"),
        ({"sites": {"lumi": {"variables": {"A": TOKEN}}}}, "A"),
        ({"tests": [f"curl https://localhost/a?token={TOKEN[3:]}"]}, "tests"),
        ({"find_links": [f"https://localhost/{TOKEN}/"]}, "find_links"),
        ({"files": {"app": "/opt/app"}}, "app/my notes"),
        ({"files": {"app/my notes": "/etc/notes"}}, "app/my notes"),
        ({"pip": ["./app"]}, "app/my notes"),
        ({"base": "Dockerfile"}, "app/my notes"),
        ({"base": "base.def"}, "app/my notes"),
    ],
)
def test_a_secret_stops_the_command_before_any_download(project, keys, name):
    write(tiny_project("app", "app"), {"my notes": TOKEN})
    Path("Dockerfile").write_text("FROM scratch\nCOPY app /app\n")
    Path("base.def").write_text("Bootstrap: scratch\n%files\napp /app\n")
    project.write(**keys)
    before = set(Path().rglob("*"))
    for command in (["lock"], ["build", "--site=lumi", "--site=mn5"]):
        assert refused(*command, "sifkit.yaml") == ["--allow-secret", name]
    assert set(Path().rglob("*")) == before
    assert project.index.requests == []


def test_a_project_that_only_another_project_names_is_searched(project):
    publish_backend(project.index)
    inner = write(tiny_project(project.folder / "inner", "inner"), {"keys.py": f"A = '{TOKEN}'"})
    tiny_project("app", "app", table=f'version = "1"\ndependencies = ["inner @ {inner.as_uri()}"]')
    project.write(pip=["./app"])
    assert refused("lock", "sifkit.yaml") == ["--allow-secret", "inner/keys.py"]
    assert not project.lock_path().exists()


def test_the_flag_allows_one_secret_for_one_command(project):
    write("data", {".env": f"A={TOKEN}", "deep/.env": f"B={TOKEN}"})
    project.write(files={"data": "/data"}, variables={"A": TOKEN})
    flags = refused("lock", "sifkit.yaml")
    assert flags[1::2] == ["A", "data/.env", "data/deep/.env"]
    assert refused("lock", "sifkit.yaml", *flags[:4], "--allow-secret=.env") == flags[4:]
    sifkit("lock", "sifkit.yaml", *flags)
    assert refused("build", project.lock_path()) == flags

    [built] = api.build(project.lock_path(), allow_secrets=["A", "./data/"])
    with open_image(built.path) as image:
        assert TOKEN.encode() in image.files.read_bytes("/data/deep/.env")


def test_what_the_spec_allows_is_allowed_for_its_lock_and_no_longer(project):
    write("data", {"key": TOKEN})
    project.write(files={"data": "/data"}, allow_secrets=["data/key"])
    sifkit("lock", "sifkit.yaml")
    sifkit("build", project.lock_path(), "-o", "first.sif")
    project.write(files={"data": "/data"})
    assert refused("build", "sifkit.yaml") == ["--allow-secret", "data/key"]


def test_a_secret_that_is_added_after_locking_stops_a_refresh(project):
    write("data", {"key": "none yet"})
    project.write(files={"data": "/data"})
    sifkit("lock", "sifkit.yaml")
    write("data", {"key": TOKEN})
    for source in (["sifkit.yaml", "--locked"], [project.lock_path()]):
        assert refused("build", *source, "--refresh-local") == ["--allow-secret", "data/key"]


def test_unchanged_files_are_not_searched_again(monkeypatch):
    monkeypatch.setattr(hashes, "WORTH_REMEMBERING", 0)
    monkeypatch.setattr(hashes, "SETTLED_SECONDS", 0)
    searched, search = [], secret_search.secret_in_file
    monkeypatch.setattr(
        secret_search, "secret_in_file", lambda *a: searched.append(a) or search(*a)
    )
    for text, count in [("harmless", 0), (TOKEN, 1)]:
        Path("a").write_text(text)
        for _ in range(2):
            assert len(secret_search.secrets_in_files([Path("a")], Path())) == count
    assert len(searched) == 2


def test_pack_names_every_secret_and_writes_nothing(project):
    write("data", {"a/token": TOKEN, "b.csv": "1", "z/.git/config": f"url = https://{TOKEN}@a/b"})
    flags = refused("pack", "data", "-o", "data.sqsh")
    assert flags[1::2] == ["data/a/token", "data/z/.git/config"]
    assert os.listdir() == ["data"]
    sifkit("pack", "data", "-o", "data.sqsh", *flags)


@pytest.mark.parametrize(
    ("name", "mode", "of_pack"),
    [("a/b", 0o644, 0o644), ("a/b", 0o600, 0o600), ("a/b", 0o640, 0o640), ("a", 0o700, 0o600)],
)
def test_a_pack_is_as_private_as_its_most_private_file(name, mode, of_pack):
    write("data", {"a/b": "1", "c": "2"}).joinpath(name).chmod(mode)
    messages = sifkit("pack", "data", "-o", "data.sqsh").stderr
    assert stat.S_IMODE(os.stat("data.sqsh").st_mode) == of_pack
    assert (f"others cannot read data/{name}" in messages) == (of_pack != 0o644)


@pytest.mark.parametrize(
    ("name", "mode", "of_image"),
    [("c", 0o644, 0o644), ("c", 0o640, 0o640), ("a/b", 0o600, 0o600), (".", 0o700, 0o600)],
)
def test_so_is_an_image_with_copied_files(project, in_process, name, mode, of_image):
    write("data", {"a/b": "1", "c": "2"}).joinpath(name).chmod(mode)
    project.write(files={"data": "/data"})
    messages = project.build().stderr
    assert stat.S_IMODE(project.image.stat().st_mode) == of_image
    assert ("others cannot read" in messages) == (of_image != 0o644)


@pytest.mark.parametrize(
    ("name", "mode", "of_image"),
    [
        ("app/results.sif", 0o600, 0o644),  # It is not part of the project's source.
        ("app/app.py", 0o640, 0o640),
        ("app/data", 0o700, 0o600),
        ("app", 0o750, 0o640),
        ("wheels/tool-1-py3-none-any.whl", 0o600, 0o600),
        ("wheels", 0o700, 0o600),
    ],
)
def test_so_is_an_image_with_local_packages(project, in_process, name, mode, of_image):
    publish_backend(project.index)
    write(tiny_project("app", "app"), {"data/a": "1", "results.sif": "2"})
    Path("wheels").mkdir()
    make_wheel(Path("wheels"), "tool", "1")
    Path(name).chmod(mode)
    project.write(pip=["./app", "tool"], find_links=["wheels"])
    project.build()
    assert stat.S_IMODE(project.image.stat().st_mode) == of_image


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o600])
@pytest.mark.parametrize(("command", "copy"), [("reproduce", "again.sif"), ("export", "again.tar")])
def test_so_is_what_is_made_from_an_image(tmp_path, command, copy, mode):
    image = Study(tmp_path / "study").build(tmp_path / "env.sif")
    image.chmod(mode)
    sifkit(command, image, "-o", copy)
    assert stat.S_IMODE(os.stat(copy).st_mode) == mode


def test_a_pack_is_not_opened_to_another_group():
    require_root()
    write("data", {"a": "1"}).joinpath("a").chmod(0o640)
    os.chown("data/a", -1, 4321)
    sifkit("pack", "data", "-o", "data.sqsh")
    assert stat.S_IMODE(os.stat("data.sqsh").st_mode) == 0o600
