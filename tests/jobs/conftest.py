import fcntl
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import sifkit


@pytest.fixture(scope="session")
def hpcrun():
    return Path(sys.executable).with_name("hpcrun")


@pytest.fixture(scope="module", autouse=True)
def with_apptainer(apptainer):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HPCRUN_RUNTIME", str(apptainer))
        yield


@pytest.fixture
def work_folder(tmp_path):
    """A folder to submit from, holding the programs that jobs run."""
    return shutil.copytree(Path(__file__).with_name("programs"), tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def parallel_image(shared_folder):
    return build_once(shared_folder / "parallel-image", "mpi4py", "mpich", "ipykernel")


@pytest.fixture(scope="session")
def torch_image(shared_folder):
    return build_once(shared_folder / "torch-image", "pytorch=*=cpu_generic*")


def build_once(folder, *packages):
    folder.mkdir(exist_ok=True)
    with (folder / "environment.yml").open("a") as spec:
        fcntl.flock(spec, fcntl.LOCK_EX)
        if not spec.seek(0, os.SEEK_END):
            print(json.dumps({"dependencies": ["python=3.12", *packages]}), file=spec, flush=True)
        if not (folder / "env.sif").exists():
            sifkit("build", spec.name, "-o", folder / "env.sif")
    return folder / "env.sif"
