"""Real frameworks, built into real images and checked."""

import json
import sys

import pytest

from tests.checking import samples
from tests.support.commands import run, sifkit

pytestmark = pytest.mark.large
SLOW = {"timeout": 3600}


@pytest.fixture
def build(tmp_path):
    """Build a spec of the given keys; each image replaces the last, to spare the disk."""
    image = tmp_path / "image.sif"

    def build(site, *flags, status=0, **keys):
        spec = tmp_path / "sifkit.yaml"
        spec.write_text(json.dumps({"name": "large", "python": "3.12", **keys}))
        result = sifkit("build", spec, "--site", site, "-o", image, *flags, status=status, **SLOW)
        return image, result.stderr

    yield build
    image.unlink(missing_ok=True)


@pytest.fixture
def python(apptainer):
    def python(image, code):
        command = sys.executable, "-m", "sifkit", "run", image, "python", "-c", code
        return run(*command, env={"HPCRUN_RUNTIME": apptainer}).stdout.strip()

    return python


def check(image, site, status=0):
    return json.loads(sifkit("check", image, "--site", site, "--json", status=status).stdout)


@pytest.mark.parametrize("site", ["mn5", "dtu"])
def test_torch_2_9_fits_the_h100_sites_but_not_nef(build, python, site):
    image, _ = build(site, pip=["torch==2.9.1", "numpy"])
    assert python(image, "import torch; print(torch.__version__)") == "2.9.1+cu128"
    assert check(image, site)["warnings"] == []
    [error] = check(image, "nef", status=1)["errors"]
    assert "torch 2.9.1 cannot run on nef's GPUs of compute capabilities 5.2 and 6.1" in error


def test_torch_2_7_fits_nef(build):
    image, _ = build("nef", pip=["torch==2.7.1"])
    report = check(image, "nef")
    rows = [row for gpu in report["gpus"] for row in gpu["packages"] if row["name"] == "torch"]
    assert [row["verdict"] for row in rows] == ["runs", "runs"]
    assert all("only optional features" in warning for warning in report["warnings"])


def test_cuda_13_is_refused_for_mn5(build):
    image, _ = build("local", pip=["nvidia-cuda-runtime>=13,<14", "nvidia-curand>=10.4,<10.5"])
    [error] = check(image, "mn5", status=1)["errors"]
    assert "nvidia-cuda-runtime" in error
    assert "nvidia-curand" in error
    assert "CUDA 13 needs driver 580" in error


def test_real_rocm_binaries_fit_lumi_and_need_the_override_for_mn5(build, tmp_path):
    (tmp_path / "librocrand.so.1").write_bytes(samples.librocrand().read_bytes())
    files = [{"source": "librocrand.so.1", "target": "/opt/rocm/lib/librocrand.so.1"}]
    image, said = build("mn5", files=files, status=1)
    assert "cannot run on mn5's NVIDIA GPUs" in said
    assert "--allow-unfit" in said
    build("mn5", "--allow-unfit", files=files)
    report = check(image, "lumi", status=1)
    [error] = report["errors"]  # The library was copied without the rest of ROCm.
    assert "needs libamdhip64" in error
    [row] = report["gpus"][0]["packages"]
    assert row["verdict"] == "runs"
    assert "gfx90a" in row["targets"]


def test_a_science_stack_raises_no_alarm(build):
    image, _ = build("local", conda=["numpy", "scipy", "matplotlib", "jupyterlab"])
    assert check(image, "mn5")["warnings"] == []


def test_the_packages_named_for_opencv_make_it_import(build, python):
    image, said = build("local", pip=["opencv-python"], additions=False)
    assert "needs libGL.so.1" in said
    lacks = check(image, "local")["missing_libraries"]
    advice = sorted({lack["conda_package"] for lack in lacks if lack["required"]})
    build("local", pip=["opencv-python"], conda=advice, additions=False)
    assert check(image, "local")["warnings"] == []
    assert python(image, "import cv2; print(cv2.__name__)") == "cv2"
