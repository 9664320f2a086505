"""A virtualenv on top of an image. The image is given as the caller of `read_spec` gives it."""

import pytest

from sifkit.spec import ImageSpec, Spec
from tests.spec.samples import SHA

FIRST = {
    "name": "first",
    "conda": ["ffmpeg"],
    "pip": ["idna", "six==1.16.0"],
    "hashes": {"six": [SHA]},
    "base": {"image": "ubuntu:24.04"},
    "files": [{"source": "data.csv", "target": "/opt/data.csv"}],
    "variables": {"MODE": "fast"},
}
VENV = {
    "v/pyvenv.cfg": "version = 3.12.4",
    "v/.hpcrun-image": SHA,
    "v/lib/python3.12/site-packages/six-1.dist-info/METADATA": "Name: six\nVersion: 1.17.0",
    "v/lib/python3.12/site-packages/rich-1.dist-info/METADATA": "Name: rich\nVersion: 13.0",
}


def images(**changes):
    """Here, the content of an image's file is its identity."""
    return lambda path: ImageSpec(path.read_text(), Spec.parse(FIRST | changes, path))


@pytest.mark.parametrize("no_deps", [False, True])
def test_the_additions_join_the_spec_of_the_image(read, no_deps):
    files = {**VENV, "another.sif": "0", "first.sif": SHA, "data.csv": ""}
    found = read(files, "v", read_image=images(no_deps=no_deps))
    pip = ["idna", "rich==13.0", "six==1.17.0"]
    changes = {"name": "v", "python": "3.12", "pip": pip, "hashes": {}, "no_deps": no_deps}
    assert found.spec == Spec.parse(FIRST | changes, "")
    assert found.image.name == "first.sif"
    assert found.notices[0].endswith("pip list of its spec:\n  rich==13.0\n  six==1.17.0")


def test_an_image_elsewhere_is_found_by_its_recorded_path(read, tmp_path):
    files = {**VENV, "images/first.sif": SHA, "images/data.csv": ""}
    files["v/.hpcrun-image-path"] = str(tmp_path / "work/images/first.sif")
    assert read(files, "v", read_image=images()).spec.files[0].source == "images/data.csv"


def test_the_advice_for_what_cannot_be_found(read, refusal, tmp_path, monkeypatch):
    files = {**VENV, "images/first.sif": SHA, "project/data.csv": ""}
    assert "or a link to it, beside v" in refusal(files, "v", read_image=images())
    (tmp_path / "work/link.sif").symlink_to("images/first.sif")
    message = refusal({}, "v", read_image=images())
    assert "data.csv does not exist\nrun sifkit in the folder that holds" in message
    monkeypatch.chdir(tmp_path / "work/project")
    found = read({}, tmp_path / "work/v", read_image=images())
    assert found.spec.files[0].source == "project/data.csv"
