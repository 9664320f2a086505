"""The examples lock with the real packages. LUMI is left out: tests do not pull its images."""

import shutil
from pathlib import Path

import pytest

import sifkit

EXAMPLES = Path(__file__).parents[2] / "recipes/examples"


@pytest.mark.large
@pytest.mark.parametrize("site", ["local", "mn5", "dtu", "nef", "abaca"])
@pytest.mark.parametrize(
    ("example", "packages"),
    [("finetune", {"torch", "peft"}), ("vllm", {"torch", "vllm"}), ("mpi", {"mpi4py", "mpich"})],
    ids=["finetune", "vllm", "mpi"],
)
def test_an_example_locks(example, packages, site, tmp_path):
    [locked] = sifkit.lock(shutil.copy(EXAMPLES / example / "sifkit.yaml", tmp_path), sites=[site])
    assert locked.versions.keys() >= packages
    if site != "local":  # Their drivers or their oldest GPUs rule out CUDA 13.
        assert "nvidia-cuda-runtime" not in locked.versions
        assert not locked.versions.get("cuda-version", "").startswith("13")
