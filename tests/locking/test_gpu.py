"""Which build each site gets. The indexes are stand-ins with the shape of PyPI's and PyTorch's."""

import re

import pytest
import yaml

import sifkit as api
from sifkit.core.errors import SifkitError

RUNTIMES = {"12": "nvidia-cuda-runtime-cu12==12.8", "13": "nvidia-cuda-runtime==13.2"}


@pytest.fixture
def lock(project):
    """Lock these pip packages for a site whose PyTorch indexes are ours; return the versions."""
    add = project.index.add
    for requirement in (*RUNTIMES.values(), "nvidia-nccl-cu12==2", "triton==3"):
        add(*requirement.split("=="))
    for version, cuda in {"2.7.1": "12", "2.9.1": "12", "2.14.1": "13", "2.99.0": "13"}.items():
        add("torch", version, requires=[RUNTIMES[cuda], "nvidia-nccl-cu12", "triton"])
        add("torchvision", f"0.{version[2:]}", requires=[f"torch=={version}"])
    for index, version in [("cu126", "2.9.1"), ("cu126", "2.14.1"), ("cpu", "2.14.1")]:
        add("torch", f"{version}+{index}", index=index)
        add("torchvision", f"0.{version[2:]}+{index}", index=index, requires=[f"torch=={version}"])
    add("trainer", "1", requires=["torch>=2.9"])
    plugins = [f'jax-cuda{n}-plugin; extra == "cuda{n}"' for n in RUNTIMES]
    add("jax", "0.9.0", extras=["cuda12", "cuda13"], requires=plugins)
    for name in ("jax-cuda12-plugin", "jax-cuda13-plugin", "cupy-cuda12x", "cupy-cuda13x"):
        add(name, "0.9.0")
    add("nvidia-dali", "0.9.0")

    def lock(site, *pip, **keys):
        recipe = {"version": 1, "name": site, "extends": site}
        recipe["build"] = {"torch_indexes": project.index.root}
        (project.folder / "site.yaml").write_text(yaml.safe_dump(recipe))
        project.write(pip=list(pip), **keys)
        [locked] = api.lock(project.spec, sites=[str(project.folder / "site.yaml")], upgrade=True)
        return locked.versions

    return lock


@pytest.mark.parametrize(
    ("site", "requirement", "keys", "torch"),
    [
        ("local", "torch", {}, "2.99.0"),
        ("mn5", "torch", {}, "2.9.1"),
        ("mn5", "torch", {"driver": "595"}, "2.99.0"),
        ("mn5", "torch==2.14.1", {}, "2.14.1+cu126"),
        ("mn5", "torch", {"gpu": False}, "2.14.1+cpu"),
        ("mn5", "torch==2.99.0", {"allow_unfit": True}, "2.99.0"),
        ("nef", "torch", {}, "2.7.1"),
        ("nef", "torch==2.9.1", {}, "2.9.1+cu126"),
        ("nef", "trainer", {}, "2.14.1+cu126"),
        ("abaca", "torch==2.99.0", {}, "2.99.0"),
    ],
)
def test_each_site_gets_a_torch_that_fits(lock, site, requirement, keys, torch):
    versions = lock(site, requirement, "torchvision", **keys)
    assert (versions["torch"], versions["torchvision"]) == (torch, f"0.{torch[2:]}")


def test_a_frozen_list_loses_the_cuda_of_the_build_that_it_leaves(lock):
    versions = lock("mn5", "torch==2.14.1", RUNTIMES["13"], "triton==3", "nvidia-dali==0.9.0")
    assert "nvidia-dali" in versions
    assert versions["torch"] == "2.14.1+cu126"
    assert "nvidia-cuda-runtime" not in versions


@pytest.mark.parametrize(
    ("site", "requirement", "message", "hint"),
    [
        (
            "mn5",
            "torch==2.99.0",
            r"needs CUDA 13.2.*535.*yaml:\d+ asks",
            r"torch==2.10.*cu126 index",
        ),
        ("nef", "torch>2.20", "driver", r"torch==2.7.\*, whose PyPI build fits"),
        ("mn5", "cupy-cuda13x", "too old for CUDA 13.*cupy-cuda13x", "CUDA 12 builds"),
        ("mn5", "jax[cuda13]", "too old for CUDA 13.*jax-cuda13-plugin", "CUDA 12 builds"),
    ],
)
def test_a_pin_that_cannot_fit_is_refused_with_one_that_would(
    lock, site, requirement, message, hint
):
    with pytest.raises(SifkitError, match=message) as refusal:
        lock(site, requirement)
    assert re.search(hint, refusal.value.hint)


@pytest.mark.parametrize(("keys", "cuda"), [({}, "12"), ({"driver": "595"}, "13")])
def test_jax_and_cupy_get_the_sites_variant(lock, keys, cuda):
    variants = {name for name in lock("mn5", "jax", "cupy", **keys) if "cuda" in name}
    assert variants == {f"jax-cuda{cuda}-plugin", f"cupy-cuda{cuda}x"}


@pytest.mark.parametrize(
    ("site", "requirement", "tools"),
    [
        ("mn5", "torch", {"gcc", "gxx", "rdma-core"}),
        ("dtu", "torch", {"gcc", "gxx"}),
        ("local", "triton", {"gcc", "gxx"}),
        ("mn5", "cupy", set()),
    ],
)
def test_triton_gets_compilers_and_nccl_the_sites_network(lock, project, site, requirement, tools):
    lock(site, requirement)
    assert project.versions("system", site).keys() & {"gcc", "gxx", "rdma-core"} == tools


def test_all_sites_are_told_apart_and_one_refusal_stops_no_other(lock, project):
    project.write(pip=["cupy-cuda13x", "triton"], sites={"lumi": {"gpu": False}})
    result = project.lock("--site", "all", status=1)
    assert "could not be locked for dtu, mn5, nef" in result.stderr
    assert "lumi: CPU builds, as the spec asks" in result.stderr
    assert "abaca: C and C++ compilers, which Triton" in result.stderr
    assert project.lock_path("abaca").exists()


def test_cpu_only_drops_jaxs_plugins(lock):
    assert "jax-cuda12-plugin" not in lock("mn5", "jax[cuda12]", gpu=False)


def test_a_conda_framework_is_never_silently_for_the_cpu(lock, project, capsys):
    project.add_conda("jaxlib", "2", {"a": ""}, build="cpu_0")
    project.add_conda("jaxlib", "1", {"a": ""}, build="cuda126_0", depends=["__cuda"])
    assert lock("mn5", conda=["jaxlib"])["jaxlib"] == "1"
    assert "warning" not in capsys.readouterr().err
    assert lock("lumi", conda=["jaxlib"])["jaxlib"] == "2"
    assert "conda has only a CPU build of jaxlib 2" in capsys.readouterr().err


def test_allow_unfit_does_not_hide_an_index_that_is_down(lock, project):
    project.index.intercept = lambda handler: handler.path.startswith("/cu126")
    with pytest.raises(SifkitError, match="must come from PyTorch's cu126 index") as failure:
        lock("nef", "torch==2.9.1", allow_unfit=True)
    assert "torch==2.7.*" in failure.value.hint


def test_a_package_falls_back_to_a_release_for_the_sites_cuda(lock, project):
    project.index.add("nvidia-nccl-cu13", "2")
    project.index.add("booster", "1", requires=["nvidia-nccl-cu12"])
    project.index.add("booster", "2", requires=["nvidia-nccl-cu13"])
    assert lock("mn5", "booster")["booster"] == "1"
    with pytest.raises(SifkitError, match=r"nvidia-nccl-cu13 2; .* asks for booster==2"):
        lock("mn5", "booster==2")
