import io
import random
import re
import struct
import zlib

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from sifkit.formats.device_code import DeviceCode, Region, read_cuda, read_hip
from tests.checking import samples
from tests.checking.samples import bundle, describe, fatbin, wheel
from tests.support.commands import run


class CountingFile(io.BytesIO):
    consumed = 0

    def read(self, size):
        data = super().read(size)
        self.consumed += len(data)
        return data


def read(reader, data):
    code = DeviceCode()
    reader(Region(io.BytesIO(b"before" + data + fatbin("sm_35")), 6, len(data)), code)
    return code


def compressed(content, version=3, method=1):
    stream = zstandard.compress(content) if method else zlib.compress(content)
    sizes = {
        1: struct.pack("<I", len(content)),
        2: struct.pack("<II", 24 + len(stream), len(content)),
        3: struct.pack("<QQ", 32 + len(stream), len(content)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + stream


@pytest.mark.parametrize(
    ("requirement", "name"),
    [(samples.JAX_CUDA_12, "_linalg.so"), (samples.NVJPEG_CUDA_13, "libnvjpeg.so.13")],
)
def test_real_cuda_libraries_read_as_cuobjdump_reads_them(requirement, name):
    [library] = wheel(requirement).rglob(name)
    [cuobjdump] = wheel("nvidia-cuda-cuobjdump==13.5.76").rglob("bin/cuobjdump")
    listing = run(cuobjdump, "--list-elf", "--list-ptx", library).stdout
    listed = re.findall(r"sm_(\w+)\.(cubin|ptx)$", listing, re.MULTILINE)
    expected = {f"{'sm' if kind == 'cubin' else 'compute'}_{number}" for number, kind in listed}
    assert "sm_90" in expected
    assert describe(library).targets == tuple(sorted(expected))


def test_the_ptx_version_of_a_real_library():
    [library] = wheel(samples.JAX_CUDA_12).rglob("_prng.so")
    assert describe(library).ptx_version == (8, 8)


def test_a_real_plain_bundle():
    library = samples.librocrand()
    named = set(re.findall(rb"amdhsa--(gfx[0-9a-f]+)", library.read_bytes()))
    assert b"gfx90a" in named
    assert describe(library).targets == tuple(sorted(name.decode() for name in named))


def test_a_real_compressed_bundle():
    [library] = wheel(samples.JAX_ROCM).rglob("_linalg.so")
    stream = library.read_bytes().partition(b"CCOB\3\0\1\0")[2][24:]
    content = zstandard.ZstdDecompressor().decompressobj().decompress(stream)
    named = set(re.findall(rb"amdhsa--(gfx[0-9a-f]+)", content[:4096]))
    assert b"gfx90a" in named
    assert describe(library).targets == tuple(sorted(name.decode() for name in named))


def test_every_container_is_read_across_padding():
    first, second = fatbin("sm_70", "sm_90a"), fatbin("sm_100f", "compute_90", ptx=(8, 7))
    code = read(read_cuda, first + bytes(5000) + second + fatbin("compute_90", ptx=(7, 1)))
    assert code == DeviceCode({"sm_70", "sm_90a", "sm_100f", "compute_90"}, 5 * 2048, (8, 7))


def test_a_cubin_without_kernels_is_no_target():
    plain = fatbin("sm_52", payload=b"\x7fELF.nv.info".ljust(872, b"\0"))
    packed = bytearray(fatbin("sm_75", payload=bytes(320)))
    packed[16 + 56 : 16 + 64] = struct.pack("<Q", 872)
    assert read(read_cuda, plain + packed + fatbin("sm_80")).targets == {"sm_80"}


@pytest.mark.parametrize("method", [0, 1], ids=["zlib", "zstd"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_kind_of_bundle_is_read(version, method):
    parts = [
        compressed(bundle("gfx90a:sramecc+:xnack-"), version, method),
        bundle("gfx942"),
        compressed(bundle("gfx11-generic"), version, method),
    ]
    section = b"".join(part + bytes(-len(part) % 4096) for part in parts)
    assert read(read_hip, section).targets == {"gfx90a", "gfx942", "gfx11-generic"}


def test_a_bundle_whose_window_is_beyond_zstds_default_limit():
    content = bundle("gfx90a")
    data = compressed(content)
    blocks = data[32 + zstandard.frame_header_size(data[32:]) :]
    header = zstandard.FRAME_HEADER + b"\xa0" + struct.pack("<I", 1 << 30)
    assert read(read_hip, data[:32] + header + blocks).targets == {"gfx90a"}


@pytest.mark.parametrize(
    ("reader", "make"),
    [
        (read_cuda, lambda payload: fatbin("sm_90", payload=payload)),
        (read_hip, lambda payload: bundle("gfx90a", payload=payload)),
        (read_hip, lambda payload: compressed(bundle("gfx90a", payload=payload))),
    ],
    ids=["fatbin", "bundle", "compressed"],
)
def test_payloads_are_skipped(reader, make):
    data = make(random.Random(0).randbytes(4 << 20))
    file, code = CountingFile(data), DeviceCode()
    reader(Region(file, 0, len(data)), code)
    assert len(code.targets) == 1
    assert file.consumed < len(data) / 20


SOUND = [fatbin("sm_90", payload=b""), bundle("gfx90a")[:160], compressed(bundle("gfx90a"))]
PIECES = st.one_of(
    st.binary(max_size=40),
    st.sampled_from([bytes(8), b"\xff" * 8]),
    st.builds(lambda data, size: data[:size], st.sampled_from(SOUND), st.integers(0, 160)),
)


@settings(max_examples=400)
@given(st.lists(PIECES).map(b"".join), st.sampled_from([read_cuda, read_hip]))
def test_any_bytes_give_well_formed_targets(data, reader):
    for target in read(reader, data).targets:
        assert re.fullmatch(r"(sm|compute)_\d{2,3}[af]?|gfx[\w-]+", target)
