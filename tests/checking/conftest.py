import itertools
from functools import partial

import pytest

from tests.checking.images import Package, make_image
from tests.checking.samples import bundle, fatbin, link


@pytest.fixture
def image(tmp_path):
    return partial(make_image, tmp_path)


@pytest.fixture
def library(tmp_path):
    """Make a shared library with device code for `targets`."""
    numbers = itertools.count()

    def make(*targets, flags=(), needs=(), size=2048, ptx=(8, 0)):
        amd = [target for target in targets if target.startswith("gfx")]
        nvidia = [target for target in targets if target not in amd]
        sections = {
            ".nv_fatbin": fatbin(*nvidia, ptx=ptx, payload=bytes(size)),
            ".hip_fatbin": bundle(*amd),
        }
        return link(tmp_path / f"{next(numbers)}.so", *flags, needs=needs, sections=sections)

    return make


@pytest.fixture
def torch(library):
    """Make a package of torch's shape, with its traps: older kernels beside the main ones."""

    def make(*targets, cuda=None, hip=None, **options):
        version = f"__version__ = '2.9.1'\ncuda: Optional[str] = {cuda!r}\nhip = {hip!r}\n"
        files = {"torch/version.py": version, "torch/_C.abi3.so": library()}
        if cuda:
            files["torch/lib/libtorch_cuda.so"] = library(*targets)
            files["torch/lib/libtorch_cuda_linalg.so"] = library("sm_50", "sm_60", *targets)
        if hip:
            files["torch/lib/libtorch_hip.so"] = library(*targets)
            files["torch/lib/libhipsparselt.so"] = library("gfx942")
        return Package("torch", files, "2.9.1", **options)

    return make
