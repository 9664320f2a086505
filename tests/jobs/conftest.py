import fcntl
import sys
from pathlib import Path

import pytest

from tests.jobs.helpers import User, with_programs
from tests.support.commands import sifkit
from tests.support.slurm import start_cluster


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


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as started:
        yield started


@pytest.fixture
def user(cluster, work_folder, python_image):
    return User(cluster, work_folder, python_image)


@pytest.fixture(scope="session")
def image_with(shared_folder):
    """Gives an image with Python and these conda packages. Each image is built once."""

    def build(name, packages):
        folder = shared_folder / f"{name}-image"
        folder.mkdir(exist_ok=True)
        with (folder / "environment.yml").open("a") as spec:
            fcntl.flock(spec, fcntl.LOCK_EX)
            if not (folder / "env.sif").exists():
                spec.truncate(0)
                print(f"dependencies: [python=3.12, {packages}]", file=spec, flush=True)
                sifkit("build", spec.name, "-o", folder / "env.sif")
        return folder / "env.sif"

    return build


@pytest.fixture(scope="session")
def parallel_image(image_with):
    return image_with("parallel", "pytorch * cpu_generic*, mpi4py, mpich, ipykernel")
