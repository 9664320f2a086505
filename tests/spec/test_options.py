"""What `python` and `install_project` do to a spec of any format."""

import pytest

from tests.spec.samples import BUILD_SYSTEM, TEXTS

PROJECT = {
    "pyproject.toml": '[project]\nname = "study"\ndependencies = ["six"]\n'
    f'optional-dependencies.plot = ["rich"]\n{BUILD_SYSTEM}',
    "study/__init__.py": "",
    "lib/setup.py": "",
}


@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml", "uv.lock", "sifkit.yaml"])
def test_python_replaces_that_of_the_file_and_nothing_else(read, name):
    usual = read({name: TEXTS[name]}).spec.dump()
    assert read({}, name, python="3.11").spec.dump() == usual | {"python": "3.11"}


def test_python_replaces_a_pinned_build_and_the_python_of_a_site(read):
    text = "conda: [python=3.9=h1_0, python_abi=3.9, python-dateutil]\nsites: {lumi: {python: 3.8}}"
    lumi = read({"sifkit.yaml": text}, python="3.11").spec.for_site(["lumi"])
    assert (lumi.python, lumi.conda) == ("3.11", ("python-dateutil",))


def test_a_python_that_cannot_be_used(read, refusal):
    files = {"explicit.txt": TEXTS["explicit.txt"]}
    assert "exact packages for Python 3.12.4" in refusal(files, python="3.11")
    assert read(files, python="3.12").spec.python == "3.12"
    assert "not a version of Python" in refusal(files, python="new")


@pytest.mark.parametrize(
    ("files", "pip"),
    [
        ({"pyproject.toml": ""}, ("six",)),
        ({"r.txt": "-e .[plot]\n./lib"}, ("file:lib", "rich", "six")),
        ({"envs/environment.yml": "dependencies:\n- pip:\n  - -e .."}, ("six",)),
        ({"sifkit.yaml": "from: pyproject.toml\nextras: plot"}, ("rich", "six")),
        ({"uv.lock": TEXTS["uv.lock"].replace("virtual", "editable")}, ("six==1.17.0",)),
    ],
)
def test_the_project_is_left_out_and_its_dependencies_stay(read, files, pip):
    spec = read(files | PROJECT, install_project=False).spec
    assert (spec.pip, spec.dependencies_only) == (pip, {})
    assert read(files | PROJECT).spec != spec


def test_dependencies_that_only_the_backend_knows_are_left_to_the_solver(read):
    files = {"r.txt": "-e .", "setup.py": "setup(install_requires=['six'])", "train.py": "1"}
    spec = read(files, install_project=False).spec
    assert (spec.pip, list(spec.dependencies_only)) == (("file:.",), ["."])
    assert read(files | {"train.py": "2"}, install_project=False).spec == spec
    assert read(files | {"setup.py": "setup()"}, install_project=False).spec != spec
