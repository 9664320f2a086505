"""Binaries to test with: real ones from the package registries, and small ones made by gcc."""

import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from uv import find_uv_bin

from sifkit.core import cache
from sifkit.formats.elf import read_binary
from tests.support.commands import run
from tests.support.tools import require

JAX_ROCM = "jax-rocm7-plugin==0.12.1"
JAX_CUDA_12 = "jax-cuda12-plugin==0.12.1"
NVJPEG_CUDA_13 = "nvidia-nvjpeg==13.3.2.43"


def wheel(requirement):
    """The folder in which one wheel from the default index is unpacked."""

    def unpack(folder):
        run(
            find_uv_bin(), "pip", "install", requirement, "--no-deps", "--no-cache",
            "--python", sys.executable, "--python-version", "3.12",
            "--python-platform", "x86_64-manylinux_2_28", "--target", folder,
            env={"UV_SYSTEM_CERTS": "1"},
        )  # fmt: skip

    return _once(requirement, unpack)


def librocrand():
    """Debian's build of a ROCm library, whose bundle is not compressed."""

    def unpack(folder):
        run(require("apt-get"), "download", "librocrand1", cwd=folder)
        run(require("dpkg"), "--extract", *folder.glob("*.deb"), folder)

    libraries = _once("librocrand1", unpack).rglob("librocrand.so.*")
    return next(path for path in libraries if not path.is_symlink())


def _once(name, fill):
    path = cache.folder("test-samples") / name
    if not path.exists():
        folder = Path(tempfile.mkdtemp(dir=path.parent))
        fill(folder)
        with suppress(OSError):  # Another worker was first.
            folder.rename(path)
    return path


def describe(path):
    with path.open("rb") as file:
        return read_binary(file)


def link(path, *flags, needs=(), sections=None, source="", shared=True):
    """Make an ELF file that needs the given sonames and holds the given sections."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), []
        for number, soname in enumerate(needs):
            inputs.append(link(folder / f"{number}.so", f"-Wl,-soname,{soname}"))
        assembly = '.section .note.GNU-stack,""\n'
        for number, (section, content) in enumerate((sections or {}).items()):
            (folder / str(number)).write_bytes(content)
            assembly += f'.section {section},"a"\n.incbin "{folder}/{number}"\n'
        (folder / "data.s").write_text(assembly)
        if source:
            (folder / "main.c").write_text(source)
            inputs.append(folder / "main.c")
        kind = ["-shared", "-nostdlib"] if shared else []
        run(
            require("gcc"),
            *kind,
            "-Wl,--no-as-needed",
            folder / "data.s",
            *inputs,
            *flags,
            "-o",
            path,
        )
    return path


def fatbin(*targets, ptx=(8, 0), payload=bytes(2048)):
    """One container of a `.nv_fatbin` section."""
    entries = b""
    for target in targets:
        kind, _, number = target.partition("_")
        flags = {"a": 1 << 20, "f": 1 << 21}.get(number[-1], 0)
        entries += struct.pack(
            "<HHIQ8xHHI8xQ16x", 1 if kind == "compute" else 2, 0x101, 64, len(payload),
            *ptx[::-1], int(number.rstrip("af")), flags,
        ) + payload  # fmt: skip
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def bundle(*targets, payload=bytes(64)):
    """One clang offload bundle of a `.hip_fatbin` section."""
    names = ["host-x86_64-unknown-linux-gnu-", *(f"hipv4-amdgcn-amd-amdhsa--{t}" for t in targets)]
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names))
    for name in names:
        table += struct.pack("<QQQ", 4096, len(payload), len(name)) + name.encode()
    return table.ljust(4096, b"\0") + payload
