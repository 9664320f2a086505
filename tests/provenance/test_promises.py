"""What an author promises a reader, on real images."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from sifkit.core.files import sha256_file
from sifkit.lockfile import read_lock
from sifkit.packages.programs import install_programs
from tests.provenance.studies import extent, flip, python_in, report
from tests.support.commands import run, sifkit
from tests.support.tools import ROOT, require, require_root


def test_a_signed_image_verifies_runs_and_reproduces(paper_image, apptainer, tmp_path):
    signed = shutil.copy(paper_image, tmp_path / "signed.sif")
    private, public = tmp_path / "private.pem", tmp_path / "public.pem"
    run(require("openssl"), "genpkey", "-algorithm", "ed25519", "-out", private)
    run(require("openssl"), "pkey", "-in", private, "-pubout", "-out", public)
    run(apptainer, "sign", "--key", private, signed)
    run(apptainer, "verify", "--key", public, signed)

    assert sha256_file(signed) != sha256_file(paper_image)
    sifkit("verify", signed, "--expect", report("inspect", paper_image)["identity"])
    program = "import idna, markupsafe; print(idna.__version__)"
    assert python_in(signed, program, apptainer) == "3.7\n"
    result = report("reproduce", signed)
    assert (result["verdict"], result["signed"]) == ("identical", True)
    assert result["sha256"] == sha256_file(paper_image)

    flip(signed, extent(signed, "markupsafe 2.1.5").offset + 1000)
    run(apptainer, "verify", "--key", public, signed, status=255)
    assert "markupsafe 2.1.5: bytes" in sifkit("verify", signed, status=1).stderr


@pytest.fixture
def open_folder():
    """Unlike pytest's own, one that another user can reach."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.large
def test_another_user_with_another_python_and_no_cache_gets_the_same_bytes(
    paper_image, open_folder
):
    require_root()
    python = open_folder / "python/bin/python"
    version = "3.12" if sys.version_info[:2] == (3, 13) else "3.13"
    install_programs([f"python={version}"], python.parents[1])
    run(find_uv_bin(), "pip", "install", "--python", python, ROOT, env={"UV_SYSTEM_CERTS": 1})
    (home := open_folder / "reader's home").mkdir()
    shutil.chown(home, 65534, 65534)
    image = shutil.copy(paper_image, open_folder)

    result = run(
        require("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups",
        python, "-m", "sifkit", "reproduce", image, "-o", "again.sif",
        env={"HOME": home, "SIFKIT_CACHE_DIR": home / "cache", "TZ": "Asia/Tokyo", "LC_ALL": "C"},
        cwd=home, umask=0o077,
    )  # fmt: skip
    assert result.stdout.startswith("identical")
    assert (home / "again.sif").stat().st_uid == 65534
    assert sha256_file(home / "again.sif") == sha256_file(paper_image)


@pytest.mark.large
def test_a_real_source_build_reproduces_once_its_source_is_gone(tmp_path):
    (project := tmp_path / "mine").mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "mine.py").write_text("ANSWER = 42\n")
    (tmp_path / "requirements.txt").write_text("./mine\n")
    sifkit("build", tmp_path / "requirements.txt", "-o", image := tmp_path / "a.sif")
    shutil.rmtree(project)
    result = report("reproduce", image)
    assert result["sha256"] == sha256_file(image)
    assert result["carried"] == {"mine 1": "built from source"}


def test_as_of_gives_the_versions_of_that_day_from_conda_and_pypi(tmp_path):
    (spec := tmp_path / "sifkit.yaml").write_text("conda: [idna]\npip: [requests]\n")
    path = sifkit("lock", spec, "--as-of", "2023-03-01").stdout.strip()
    lock = read_lock(Path(path)).lock
    assert {pin.name: pin.version for pin in lock.conda}["idna"] == "3.4"
    wheels = {pin.name: pin.version for pin in lock.pypi}
    assert (wheels["requests"], wheels["certifi"]) == ("2.28.2", "2022.12.7")
    assert "idna" not in wheels


def test_as_of_explains_an_index_without_dates_and_a_day_to_come(tmp_path, index):
    index.add("undated", "1.0")
    (spec := tmp_path / "requirements.txt").write_text(f"--index-url {index.url}\nundated\n")
    assert "gives no date" in sifkit("lock", spec, "--as-of", "2024-06-01", status=1).stderr
    assert "in the future" in sifkit("lock", spec, "--as-of", "9999-12-31", status=1).stderr
