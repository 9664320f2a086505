import fcntl
import sys
from pathlib import Path

import pytest

from tests.jobs.helpers import with_programs
from tests.support.commands import sifkit

ENVIRONMENT = "dependencies: [python=3.12, pytorch * cpu_generic*, mpi4py, mpich, ipykernel]"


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
    return with_programs(tmp_path)


@pytest.fixture(scope="session")
def parallel_image(shared_folder):
    """An image with torch for CPUs, mpi4py and ipykernel, built once."""
    folder = shared_folder / "parallel-image"
    folder.mkdir(exist_ok=True)
    with (folder / "environment.yml").open("a") as spec:
        fcntl.flock(spec, fcntl.LOCK_EX)
        if not (folder / "env.sif").exists():
            spec.truncate(0)
            print(ENVIRONMENT, file=spec, flush=True)
            sifkit("build", spec.name, "-o", folder / "env.sif")
    return folder / "env.sif"
