import io
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from sifkit.formats.elf import Binary, read_binary
from tests.checking.samples import JAX_ROCM, bundle, describe, fatbin, link, wheel
from tests.support.commands import run
from tests.support.tools import require

MAIN = "int main(void) { return 0; }"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return link(
        tmp_path_factory.mktemp("elf") / "libfull.so",
        "-Wl,-soname,libfull.so.1,--enable-new-dtags,-rpath,$ORIGIN/../lib::/opt/x",
        "-Wl,-z,noseparate-code,-z,max-page-size=16",  # No padding, so that damage hits something.
        needs=["libb.so.2", "liba.so.1"],
        sections={
            ".nv_fatbin": fatbin("sm_90", payload=bytes(8)),
            ".hip_fatbin": bundle("gfx90a")[:200],
        },
    )


def test_a_library_is_described(library):
    assert describe(library) == Binary(
        soname="libfull.so.1",
        needed=("libb.so.2", "liba.so.1"),
        runpath=("$ORIGIN/../lib", "/opt/x"),
        targets=("gfx90a", "sm_90"),
        device_size=208,
    )


def test_the_dump_reads_back(library):
    assert Binary.parse(describe(library).dump(), "dump") == describe(library)


def test_an_executable_at_a_fixed_address_with_a_long_rpath(tmp_path):
    folder = "/long" * 200
    flags = "-no-pie", f"-Wl,--disable-new-dtags,-rpath,{folder}"
    binary = describe(link(tmp_path / "main", *flags, source=MAIN, shared=False))
    assert binary == Binary(
        needed=("libc.so.6",), rpath=(folder,), interpreter="/lib64/ld-linux-x86-64.so.2"
    )


def test_a_static_executable_needs_nothing(tmp_path):
    assert describe(link(tmp_path / "main", "-static", source=MAIN, shared=False)) == Binary()


def test_detached_debug_symbols_need_nothing(library, tmp_path):
    run(require("objcopy"), "--only-keep-debug", library, tmp_path / "debug")
    assert describe(tmp_path / "debug") == Binary()


def test_sections_are_not_needed(library):
    data = library.read_bytes()
    sections_at = int.from_bytes(data[40:48], "little")
    assert read_binary(io.BytesIO(data[:sections_at])).needed == ("libb.so.2", "liba.so.1")


@pytest.mark.parametrize(
    ("offset", "value"),
    [(0, 0), (4, 1), (5, 2), (16, 1), (18, 183)],
    ids=["not ELF", "32-bit", "big-endian", "object file", "aarch64"],
)
def test_other_files_are_not_binaries(library, offset, value):
    data = bytearray(library.read_bytes())
    data[offset] = value
    assert read_binary(io.BytesIO(data)) is None


def test_real_binaries_read_as_pyelftools_reads_them():
    paths = [
        Path(sys.executable),
        require("ldconfig"),
        *sorted(Path("/usr/lib/x86_64-linux-gnu").glob("lib[cmz].so.*")),
        *sorted(wheel(JAX_ROCM).rglob("*.so")),
    ]
    assert len(paths) > 10
    for path in paths:
        with path.open("rb") as file:
            elf = ELFFile(file)
            tags = [tag for part in elf.iter_segments("PT_DYNAMIC") for tag in part.iter_tags()]
            interpreters = [part.get_interp_name() for part in elf.iter_segments("PT_INTERP")]
        binary = describe(path)
        found = {
            "needed": list(binary.needed),
            "soname": [binary.soname] if binary.soname else [],
            "rpath": list(binary.rpath),
            "runpath": list(binary.runpath),
        }
        for key, values in found.items():
            texts = [getattr(tag, key) for tag in tags if tag.entry.d_tag == f"DT_{key.upper()}"]
            assert values == [part for text in texts for part in text.split(":") if part], path
        assert binary.interpreter == next(iter(interpreters), None)


def test_a_file_cut_anywhere_is_no_failure(library):
    data = library.read_bytes()
    results = [read_binary(io.BytesIO(data[:size])) for size in range(len(data))]
    assert {result and result.soname for result in results} == {None, "libfull.so.1"}


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([b"\0", b"\x7f", b"\xff", b"\xff" * 8])))
)
def test_damage_gives_a_value(library, tmp_path, changes):
    data = bytearray(library.read_bytes())
    for place, junk in changes:
        offset = int(place * len(data))
        data[offset : offset + len(junk)] = junk
    (tmp_path / "damaged").write_bytes(data)  # A real file refuses offsets that BytesIO takes.
    binary = describe(tmp_path / "damaged")
    assert binary is None or Binary.model_validate_json(binary.model_dump_json()) == binary
