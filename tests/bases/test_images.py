"""From a spec with a base to an image that runs, through the commands that users type."""

import gc
import re
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from sifkit.sites import load_site
from tests.bases import standins
from tests.bases.making import write_sif
from tests.support.commands import run
from tests.support.in_process import sifkit
from tests.support.rootfs import layer, system_layer
from tests.support.wheels import Index

HPCRUN = Path(sys.executable).with_name("hpcrun")
pytestmark = pytest.mark.usefixtures("builder")


@pytest.fixture(scope="module")
def indexes(tmp_path_factory):
    """Stand-ins for PyPI, whose torch is for CUDA, and for PyTorch's ROCm indexes."""
    work = tmp_path_factory.mktemp("indexes")
    with Index(work / "served") as index:
        index.add("nvidia-cublas", "13.0")
        for version, rocm in ("2.11.0", "rocm7.2"), ("2.9.1", "rocm6.4"):
            index.add("torch", version, requires=["filelock", "nvidia-cublas"])
            files = standins.rocm_torch(f"{version}+{rocm}", work)
            index.add("torch", f"{version}+{rocm}", index=rocm, requires=["filelock"], files=files)
        for version in ("1.0", "2.0"):
            index.add("filelock", version)
        trainer = {"trainer.py": "import filelock, torch\nprint(torch.VERSION, filelock.VERSION)\n"}
        index.add("trainer", "1.0", requires=["torch>=2.9", "filelock"], files=trainer)
        for name in ("jax", "jaxlib", "jax-rocm7-plugin", "jax-rocm7-pjrt"):
            index.add(name, "0.8.0")
        yield index


@pytest.fixture(scope="module")
def vendor(registry, python_image, tmp_path_factory):
    """One family of images, as a recipe lists it."""
    work = tmp_path_factory.mktemp("vendor")
    lower = [system_layer(), standins.mpich_layer(python_image, work)]
    upper, env = [*lower, standins.torch_layer(work)], standins.TORCH_VARIABLES
    return {
        "without_torch": registry.push("multitorch:mpich", lower, compression="+zstd"),
        "with_torch": registry.push("multitorch:torch", upper, compression="+zstd", env=env),
        "torch": "2.11.0",
        "python": "3.12",
        "rocm": "7.2",
    }


@pytest.fixture
def lumi(vendor, indexes, tmp_path):
    build = {"images": [vendor], "torch_indexes": indexes.root}
    (recipe := tmp_path / "mini.yaml").write_text(yaml.dump({"extends": "lumi", "build": build}))
    assert [image.dump() for image in load_site(str(recipe)).build.images] == [vendor]
    return recipe


class Project:
    def __init__(self, folder):
        self.folder, self.image = folder, folder / "out.sif"

    def make(self, command, spec, *flags, **options):
        """Run `sifkit lock` or `sifkit build` from another folder, and return its messages."""
        (path := self.folder / "sifkit.yaml").write_text(yaml.dump(spec))
        output = ["-o", self.image] if command == "build" else []
        return sifkit(command, path, *output, *flags, cwd=self.folder.parent, **options).stderr

    @property
    def lock(self):
        [path] = self.folder.glob("*.lock")
        return tomllib.loads(path.read_text())

    @property
    def pypi(self):
        return {pin["name"]: pin["version"] for pin in self.lock.get("pypi", ())}

    def run(self, *command):
        return run(HPCRUN, self.image, *command, cwd=self.folder).stdout.strip()

    def python(self, code):
        return self.run("python", "-c", code)


@pytest.fixture
def user(project, indexes, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", indexes.url)
    return Project(project)


@pytest.fixture
def image_base(registry):
    return registry.push("own", [system_layer(), layer({"made": "here"})], env=["WORDS=a b"])


@pytest.fixture
def sif_base(project):
    own = {"made": "here", ".singularity.d/env/90-environment.sh": "export WORDS='a b'"}
    return write_sif(project / "base.sif", [system_layer(), layer(own)]).name


@pytest.fixture
def dockerfile_base(project, system_image, engine):
    (project / "Dockerfile").write_text(
        f'FROM {system_image}\nCOPY . /app\nRUN echo here > /made\nENV WORDS="a b"\n'
    )
    return "Dockerfile"


@pytest.fixture
def definition_base(project, system_image):
    (project / "base.def").write_text(
        f"Bootstrap: docker\nFrom: {system_image}\n"
        "%post\n  echo here > /made\n%environment\n  export WORDS='a b'\n"
    )
    return "base.def"


@pytest.mark.parametrize("kind", ["image", "sif", "dockerfile", "definition"])
def test_each_kind_gives_an_image_that_runs(user, kind, request):
    spec = {"base": request.getfixturevalue(f"{kind}_base"), "pip": ["filelock"]}
    user.make("build", spec)
    code = "import filelock, os; print(filelock.VERSION, os.getenv('WORDS'), open('/made').read())"
    assert user.python(code) == "2.0 a b here"
    base = user.lock["base"]
    assert (base["kind"], base["reproducible"]) == (kind, kind in ("image", "sif"))
    assert str(user.folder) not in str(user.lock)

    first = user.image.read_bytes()
    user.image.unlink()
    absent = {"DOCKER_HOST": f"unix://{user.folder}/absent"}
    user.make("build", spec, "--locked", "--offline", env=absent)
    assert user.image.read_bytes() == first


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # docker-py leaves a dead socket open.
def test_the_engine_is_needed_only_to_run_commands(user, system_image, engine):
    step = "RUN cat /proc/sys/kernel/random/uuid > /for-each-build"
    (user.folder / "Dockerfile").write_text(f"FROM {system_image}\n{step}\n# {user.folder}\n")
    spec, absent = {"base": "Dockerfile"}, {"DOCKER_HOST": f"unix://{user.folder}/absent"}
    assert "needs Docker or Podman" in user.make("lock", spec, env=absent, status=1)
    gc.collect()
    user.make("lock", spec)
    first = user.lock["base"]
    user.make("lock", spec | {"pip": ["filelock"]}, env=absent)
    assert user.lock["base"] == first
    user.make("lock", spec, "--upgrade")
    assert user.lock["base"]["digest"] != first["digest"]


def test_an_image_of_ours_can_be_extended(user, python_image):
    (user.folder / "base.sif").symlink_to(python_image)
    user.make("build", {"base": "base.sif", "pip": ["numpy", "filelock"]})
    assert user.pypi == {"filelock": "2.0"}
    assert user.python("import numpy, filelock; print(numpy.ones(2).sum())") == "2.0"


def test_an_image_of_ours_gives_way_to_another_environment(user, python_image):
    (user.folder / "base.sif").symlink_to(python_image)
    messages = user.make("build", {"base": "base.sif", "conda": ["python=3.12", "six"]})
    assert "/opt/env is replaced" in messages
    assert user.python("import six, importlib.util as u; print(u.find_spec('numpy'))") == "None"


def test_a_base_with_torch_gets_no_second_one(user, vendor):
    spec = {"base": vendor["with_torch"], "pip": ["trainer"]}
    user.make("build", spec)
    assert user.pypi == {"trainer": "1.0"}
    assert user.python("import trainer") == f"{standins.TORCH_VERSION} 1.0"

    user.image.rename(user.folder / "first.sif")
    user.make("build", {"base": "first.sif", "pip": ["torch", "filelock>=2"]})
    assert user.python("import trainer") == f"{standins.TORCH_VERSION} 2.0"

    clash = user.make("lock", spec | {"pip": ["torch==2.9.1"]}, status=1)
    assert f"the base supplies torch {standins.TORCH_VERSION}" in clash
    assert "goes unused" in user.make("lock", spec | {"python": "3.11"})


def test_lumi_keeps_the_torch_of_its_image(user, lumi, vendor):
    user.make("build", {"pip": ["torch>=2.10", "trainer", "filelock>=2"]}, "--site", lumi)
    assert user.lock["base"]["source"] == vendor["with_torch"]
    assert user.pypi == {"filelock": "2.0", "trainer": "1.0"}
    assert user.run("torchrun", "trainer") == f"{standins.TORCH_VERSION} 2.0"
    code = "import os; print(os.getenv('FI_MR_CACHE_MONITOR'), os.getenv('LD_PRELOAD'))"
    assert user.python(code) == "kdreg2 None"
    versions = rf"Python 3\.12\.\d+, filelock 2\.0, torch {re.escape(standins.TORCH_VERSION)} and"
    assert re.search(versions, sifkit("cite", user.image).stdout)


def test_lumi_gives_another_torch_the_upstream_wheel_and_the_preload(user, lumi, vendor):
    assert "multi-node" in user.make("build", {"pip": ["torch==2.9.1"]}, "--site", lumi)
    assert user.lock["base"]["source"] == vendor["without_torch"]
    assert user.pypi == {"filelock": "2.0", "torch": "2.9.1+rocm6.4"}
    report = user.python(
        "import sys, torch; print(torch.VERSION, sys.base_prefix, open('/proc/self/maps').read())"
    )
    assert report.startswith("2.9.1+rocm6.4 /opt/env ")
    assert "/libfabric.so.1" in report
    assert "/librccl.so.1" in report


@pytest.mark.parametrize(
    ("spec", "name", "version"),
    [
        ({"python": "3.11", "pip": ["torch"]}, "torch", "2.11.0+rocm7.2"),
        ({"conda": ["six"], "pip": ["torch"]}, "torch", "2.11.0+rocm7.2"),
        ({"pip": ["jax"]}, "jax-rocm7-plugin", "0.8.0"),
    ],
)
def test_lumi_has_the_mpich_image_for_the_rest(user, lumi, vendor, spec, name, version):
    user.make("lock", spec, "--site", lumi)
    assert user.lock["base"]["source"] == vendor["without_torch"]
    assert user.pypi[name] == version
    assert ("preload" in user.lock) == (name == "torch")


def test_lumi_refuses_condas_pytorch(user, lumi):
    messages = user.make("lock", {"conda": ["pytorch"]}, "--site", lumi, status=1)
    assert "has no ROCm build" in messages
    assert "- torch==2.11.0" in messages


def test_lumi_without_a_gpu_framework_gets_the_default_base(user, lumi):
    user.make("lock", {"pip": ["filelock"]}, "--site", lumi)
    assert "base" not in user.lock
    assert "sysroot_linux-64" in {pin["name"] for pin in user.lock["system"]}
