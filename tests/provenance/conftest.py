import shutil

import pytest

from tests.provenance.studies import NOISE, Study
from tests.support.commands import sifkit
from tests.support.wheels import Index

ENVIRONMENT = """\
name: paper
python: "3.12"
conda: [idna=3.7, python-dateutil]
pip: [markupsafe==2.1.5, tomli_w==1.0.0]
variables: {SEED: "7"}
"""


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as server:
        yield server


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFKIT_CACHE_DIR", str(tmp_path / "cache"))
    return Study(tmp_path / "author")


@pytest.fixture(scope="session")
def tiny_image(tmp_path_factory, index):
    folder = tmp_path_factory.mktemp("tiny")
    spec = {"conda": ["solver"], "pip": ["Fit_Tools>=2"], "variables": {"SEED": "a b"}}
    study = Study(folder / "author", **spec)
    study.conda("libsolver", "1.1")
    study.conda("solver", "1.0", {"share/table": NOISE})
    study.pypi(index, "fit-tools", "2.0")
    study.copy("data", "/opt/data", {"a.csv": b"1,2\n"})
    image = study.build(folder / "tiny.sif")
    shutil.rmtree(study.folder)
    return image


@pytest.fixture(scope="session")
def paper_image(tmp_path_factory):
    """A real image with conda and PyPI packages."""
    folder = tmp_path_factory.mktemp("paper")
    (folder / "sifkit.yaml").write_text(ENVIRONMENT)
    sifkit("build", folder / "sifkit.yaml", "-o", folder / "paper.sif")
    return folder / "paper.sif"
