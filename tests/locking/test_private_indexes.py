"""A package that a private index or channel has is never taken from a public one."""

import shutil
import uuid

import pytest

from sifkit.net.public import public_indexes
from tests.locking.packages import add_source, lock, lock_files
from tests.support.in_process import sifkit
from tests.support.servers import free_ports
from tests.support.wheels import forget_download, make_conda_package, make_wheel

PRIVATE = {"labtools": "1.0", "labcore": "1.0", "common": "9.0"}
PROJECT = '[project]\nname = "a"\ndependencies = ["labtools"]\n'
POETRY = '[[tool.poetry.source]]\nname = "lab"\nurl = "URL"\npriority = "explicit"\n'
TIED = 'labtools.source = "lab"\n'
PIPENV = '[[source]]\nname = "a"\nurl = "PUBLIC"\n[[source]]\nname = "lab"\nurl = "URL"\n'
PIXI = '[workspace]\n[pypi-dependencies]\nlabtools = "*"\n[pypi-options]\n'
PLAIN = {"requirements.txt": "labtools"}
WAYS = {
    "requirements": ({"requirements.txt": "--extra-index-url URL\nlabtools"}, {}),
    "main index": ({"requirements.txt": "-i URL\n--extra-index-url PUBLIC\nlabtools"}, {}),
    "one package": ({"requirements.txt": "labtools --index-url URL"}, {}),
    "find-links": ({"requirements.txt": "-f WHEELS\nlabtools"}, {}),
    "pages": ({"requirements.txt": "-f URL/labtools/\n-f URL/labcore/\nlabtools"}, {}),
    "sifkit.yaml": ({"sifkit.yaml": "pip: [labtools]\nextra_index_urls: [URL]"}, {}),
    "uv": ({"pyproject.toml": f'{PROJECT}[[tool.uv.index]]\nurl = "URL"'}, {}),
    "uv.toml": ({**PLAIN, "uv.toml": '[[index]]\nurl = "URL"'}, {}),
    "Poetry": (
        {"pyproject.toml": f"{PROJECT}[tool.poetry.dependencies]\n{TIED}{POETRY}"},
        {},
    ),
    "PDM": ({"pyproject.toml": f'{PROJECT}[[tool.pdm.source]]\nname = "lab"\nurl = "URL"'}, {}),
    "Pipenv": ({"Pipfile": f'{PIPENV}[packages]\nlabtools = "*"'}, {}),
    "pixi": ({"pixi.toml": f'{PIXI}extra-index-urls = ["URL"]'}, {}),
    "pip.conf": ({**PLAIN, "c": "[global]\nextra-index-url = URL"}, {"PIP_CONFIG_FILE": "HERE/c"}),
    "pip's variable": (PLAIN, {"PIP_FIND_LINKS": "WHEELS"}),
    "uv's variable": (PLAIN, {"UV_INDEX": "URL", "UV_INDEX_STRATEGY": "unsafe-best-match"}),
}


def wheels_of(index, folder):
    folder.mkdir()
    for wheel in index.folder.rglob("*.whl"):
        shutil.copy(wheel, folder)
    return folder


def in_no_cache():
    return {"labcore.py": f"# {uuid.uuid4()}"}


def answer(status, paths="/"):
    def intercept(handler):
        if paths in handler.path:
            handler.send_error(status)
        return paths in handler.path

    return intercept


@pytest.mark.parametrize("way", WAYS)
def test_however_the_index_is_named(project, indexes, tmp_path, way):
    public, private = indexes
    private.add("labcore", "1.0", files=in_no_cache())
    words = {"URL": private.url, "PUBLIC": public.url, "HERE": project.folder}
    words["WHEELS"] = wheels_of(private, tmp_path / "wheels")

    def fill(texts):
        for word, value in words.items():
            texts = {name: text.replace(word, str(value)) for name, text in texts.items()}
        return texts

    files, env = map(fill, WAYS[way])
    assert lock_files(project, files, env=env) == PRIVATE
    assert [path for path in public.requests if "lab" in path] == []


@pytest.mark.parametrize("is_main", [False, True])
def test_a_build_elsewhere_does_not_tell_the_public_index_the_name(project, indexes, is_main):
    public, private = indexes
    public.add(public_indexes().only_public, "1")
    wheel = private.add("labcore", "1.0", files=in_no_cache())
    main, extra = (private, public) if is_main else (public, private)
    env = {"PIP_INDEX_URL": main.url, "PIP_EXTRA_INDEX_URL": extra.url}
    project.write(pip=["labcore==1.0"], index_url=None)
    sifkit("lock", project.spec, env=env)
    forget_download(wheel)
    private.requests.clear()
    env["PIP_FIND_LINKS"] = project.folder  # With other settings, the address is looked up again.
    sifkit("build", project.lock_path(), "-o", project.image, env=env)
    assert f"/simple/labcore/{wheel.name}" in private.requests
    assert [path for path in public.requests if "lab" in path] == []


def test_nor_does_the_search_for_a_python_with_wheels(project, indexes):
    public, private = indexes
    wheel = private.add("labcore", "2", files=in_no_cache())
    wheel.rename(wheel.with_name("labcore-2-cp38-cp38-manylinux2014_x86_64.whl"))
    private.list(wheel.parent)
    files, env = {"requirements.txt": "labcore==2"}, {"PIP_EXTRA_INDEX_URL": private.url}
    assert lock_files(project, files, env=env) == {"labcore": "2"}
    assert [path for path in public.requests if "lab" in path] == []


@pytest.mark.parametrize("way", ["requirements", "main index", "uv", "pip.conf"])
@pytest.mark.parametrize("login", ["", "me:wrong@"])
def test_an_index_that_answers_404_to_a_bad_login(project, indexes, way, login):
    public, private = indexes
    private.intercept = answer(404)
    url = private.url.replace("//", f"//{login}")
    files, env = (
        {
            name: text.replace("URL", url).replace("PUBLIC", public.url)
            for name, text in WAYS[way][0].items()
        },
        dict.fromkeys(WAYS[way][1], project.folder / "c"),
    )
    message = lock_files(project, files, status=1, env=env)
    assert f"{private.url} answers with HTTP 404" in message
    assert "me:wrong" not in message
    assert [path for path in public.requests if "lab" in path] == []


def test_the_dependencies_of_a_file_count_as_the_specs_packages(project, indexes):
    _, private = indexes
    wheel = make_wheel(project.folder, "own", "1", requires=["labcore"])
    files = {"requirements.txt": f"--extra-index-url {private.url}\n./{wheel.name}"}
    private.intercept = answer(404)
    assert f"{private.url} answers with HTTP 404" in lock_files(project, files, status=1)
    private.intercept = without_front_page
    assert lock_files(project, files) == {"own": "1", "labcore": "1.0"}


def without_front_page(handler):
    return handler.path == "/simple/" and answer(404)(handler)


def test_an_index_needs_only_a_front_page_or_one_of_the_packages(project, indexes):
    _, private = indexes
    index = f"--extra-index-url {private.url}\n"
    assert lock_files(project, {"a.txt": f"{index}common"}) == {"common": "9.0"}
    private.intercept = without_front_page
    assert lock_files(project, {"b.txt": f"{index}labtools"}) == PRIVATE


def test_an_index_in_the_settings_that_asks_for_its_login_needs_neither(project, indexes):
    _, private = indexes
    private.intercept = lambda handler: (
        without_front_page if handler.headers["Authorization"] else answer(401)
    )(handler)
    env = {"PIP_EXTRA_INDEX_URL": private.url.replace("//", "//me:right@")}
    assert lock_files(project, {"requirements.txt": "common"}, env=env) == {"common": "9.0"}


def test_a_build_requirement(project, indexes):
    public, private = indexes
    files = {
        "requirements.txt": f"--extra-index-url {private.url}\n./own",
        "own/pyproject.toml": '[project]\nname = "own"\nversion = "1"\n'
        '[build-system]\nrequires = ["labcore"]\nbuild-backend = "labcore"',
    }
    private.add("labcore", "1.1", files={"labcore.py": BACKEND})
    assert lock_files(project, files) == {"own": "1"}
    text = (project.folder / "requirements.local.lock").read_text()
    assert "labcore-1.1-py3" in text
    assert [path for path in public.requests if "lab" in path] == []


BACKEND = """
import os
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    os.mkdir(f"{folder}/own-1.dist-info")
    open(f"{folder}/own-1.dist-info/METADATA", "w").write("Name: own\\nVersion: 1")
    return "own-1.dist-info"
"""


@pytest.mark.parametrize(
    ("status", "paths"), [(401, "/"), (403, "/"), (401, "labcore"), (403, "labcore"), (400, "/")]
)
def test_an_index_that_refuses_stops_the_lock(project, indexes, status, paths):
    public, private = indexes
    private.intercept = answer(status, paths)
    files = {"requirements.txt": f"--extra-index-url {private.url}\nlabtools"}
    assert private.url in lock_files(project, files, status=1)
    assert [path for path in public.requests if "lab" in path] == []


def test_so_does_one_that_is_down_or_missing(project, indexes, monkeypatch, tmp_path):
    monkeypatch.setattr("sifkit.net.retry.FIRST_WAIT", 0.01)
    down = {"PIP_EXTRA_INDEX_URL": f"http://127.0.0.1:{free_ports(1)[0]}/simple"}
    assert "cannot reach" in lock_files(project, PLAIN, status=1, env=down)
    gone = {"PIP_FIND_LINKS": tmp_path / "gone"}
    assert "gone (in one of the PIP_ variables)" in lock_files(project, PLAIN, status=1, env=gone)


@pytest.mark.parametrize(("status", "paths"), [(503, "/"), (503, "labcore"), (401, "labcore")])
def test_a_build_stops_too_and_keeps_the_name_to_itself(
    project, indexes, monkeypatch, tmp_path, status, paths
):
    monkeypatch.setattr("sifkit.net.retry.FIRST_WAIT", 0.01)
    public, private = indexes
    wheel = private.add("labcore", "1.0", files=in_no_cache())
    env = {"PIP_EXTRA_INDEX_URL": private.url}
    project.write(pip=["labcore"], index_url=None)
    sifkit("lock", project.spec, env=env)
    forget_download(wheel)
    private.intercept = answer(status, paths)
    failed = sifkit("build", project.lock_path(), "-o", project.image, env=env, status=1)
    assert private.url in failed.stderr
    env["PIP_FIND_LINKS"] = wheels_of(private, tmp_path / "wheels")
    sifkit("build", project.lock_path(), "-o", project.image, env=env)
    assert [path for path in public.requests if "lab" in path] == []


def test_an_index_that_answers_403_for_what_it_lacks(project, indexes):
    _, private = indexes
    private.intercept = lambda handler: "lab" not in handler.path and answer(403)(handler)
    files = {"requirements.txt": f"--extra-index-url {private.url}\nlabtools"}
    assert lock_files(project, files) == PRIVATE


def test_a_version_that_only_the_public_index_has_must_be_asked_for(project, indexes):
    index = f"--extra-index-url {indexes[1].url}\n"
    message = lock_files(project, {"requirements.txt": f"{index}labcore>1"}, status=1)
    assert f"labcore comes only from {indexes[1].url}" in message
    assert "--index-strategy" not in message
    advised = message.split("`")[-2]
    assert lock_files(project, {"requirements.txt": index + advised}) == {"labcore": "9.0"}


def test_a_listed_package_is_not_taken_from_an_index_that_is_for_another(project, indexes):
    files = {"requirements.txt": f"labtools --index-url {indexes[1].url}\nlabcore"}
    assert lock_files(project, files) == PRIVATE | {"labcore": "9.0"}


def test_a_mirror_of_the_public_index_is_asked_after_the_private_one(project, indexes):
    public, private = indexes
    public.add(public_indexes().only_public, "1")
    files = {"requirements.txt": f"-i {private.url}\n--extra-index-url {public.url}\nlabtools"}
    assert lock_files(project, files, env={"PIP_INDEX_URL": ""}) == PRIVATE


@pytest.mark.parametrize("with_private", [False, True])
def test_pytorchs_index_competes_with_the_public_one(project, indexes, with_private):
    public, private = indexes
    for name, version in [
        ("kernels", "2+cu126"),
        ("common", "1"),
        ("labcore", "5"),
        ("sympy", "1"),
    ]:
        public.add(name, version, index="whl/cu126")
    public.add("kernels", "2")
    public.add("model", "1", requires=["kernels==2+cu126", "common>1", "labcore"])
    urls = [f"{public.root}/whl/cu126", *[private.url] * with_private]
    lines = "".join(f"--extra-index-url {url}\n" for url in urls)
    assert lock_files(project, {"requirements.txt": f"{lines}model"}) == {
        "model": "1",
        "kernels": "2+cu126",
        "common": "9.0",
        "labcore": "1.0" if with_private else "9.0",
    }


def test_an_index_that_is_only_named_like_pytorchs_is_private(project, indexes):
    _, private = indexes
    private.add("labcore", "1.0", index="wheels/cu126")
    files = {"requirements.txt": f"--extra-index-url {private.root}/wheels/cu126\nlabcore"}
    assert lock_files(project, files) == {"labcore": "1.0"}


def test_a_wheelhouse_does_not_hold_back_its_copies_of_public_packages(project, indexes, tmp_path):
    public, private = indexes
    wheels = wheels_of(private, tmp_path / "wheels")
    shutil.copy(public.add("common", "1.0"), wheels)
    make_wheel(wheels, "numpy", "1+cpu")
    public.add("numpy", "2")
    add_source(project, "labcore", "10", f"open({str(tmp_path / 'ran')!r}, 'w')")
    files, env = {"requirements.txt": "labtools\nnumpy"}, {"PIP_FIND_LINKS": wheels}
    assert lock_files(project, files, env=env) == PRIVATE | {"numpy": "2"}
    assert not (tmp_path / "ran").exists()


def test_a_package_with_a_hash_comes_from_where_that_file_is(project, indexes):
    public, private = indexes
    digest = (public.folder / "simple/labcore/index.html").read_text().split("=")[2][:64]
    files = {"requirements.txt": f"labcore==9.0 --hash sha256:{digest}"}
    assert lock_files(project, files, env={"PIP_EXTRA_INDEX_URL": private.url}) == {
        "labcore": "9.0"
    }


def test_a_lock_keeps_its_pins_until_it_is_upgraded(project, indexes):
    env = {"PIP_EXTRA_INDEX_URL": indexes[1].url}
    assert lock_files(project, PLAIN) == lock_files(project, PLAIN, env=env) == {"labtools": "9.0"}
    assert lock_files(project, PLAIN, "--upgrade", env=env) == PRIVATE


def test_the_build_finds_the_private_file_among_two_of_one_name(project, indexes, tmp_path):
    public, private = indexes
    public.add("labcore", "1.0", files={"labcore.py": "impostor"})
    env = {"PIP_EXTRA_INDEX_URL": private.url}
    project.write(pip=["labcore"], index_url=None)
    sifkit("lock", project.spec, env=env)
    env["PIP_FIND_LINKS"] = tmp_path  # With other settings, the remembered address is not used.
    sifkit("build", project.lock_path(), "-o", project.image, env=env)
    assert [path for path in public.requests if path.endswith(".whl")] == []


@pytest.fixture
def channels(project):
    """A mirror of a public channel, listed first, and a private channel."""
    for channel, version in (("bioconda", "9"), ("lab/main", "1")):
        folder = project.index.folder / channel
        make_conda_package(folder, "labtools", version, {"a": version}, depends=["labcore"])
        make_conda_package(folder, "labcore", version, {"b": version})
    return [f"{project.index.root}/{name}" for name in ("bioconda", "lab/main")]


def test_a_private_conda_channel(project, channels):
    project.write(channels=channels, conda=["labtools"])
    lock(project)
    assert {"labtools": "1", "labcore": "1"}.items() < project.versions("conda").items()

    project.write(channels=channels, conda=["labtools", "labcore>1"])
    assert f"labcore comes only from {channels[1]}" in lock(project, status=1)

    project.write(channels=channels, conda=["labtools", f"{channels[0]}::labcore"])
    lock(project)
    assert {"labtools": "1", "labcore": "9"}.items() < project.versions("conda").items()


def test_a_private_channel_that_only_the_settings_list(project, channels, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNELS", channels[1])
    project.write(channels=channels[:1], conda=["labtools"])
    assert "add it to the spec's channels" in lock(project, status=1)
    project.write(channels=channels, conda=["labtools"])
    lock(project)
    assert project.versions("conda")["labtools"] == "1"
