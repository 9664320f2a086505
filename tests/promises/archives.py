"""Binaries, packages and layers whose bytes are the same on every machine.

Their hashes go into a lock, and the lock goes into the image. So no compiler or compressor makes
them, and they share no code with the other tests' samples, which are free to change.
"""

import io
import json
import struct
import tarfile
import zipfile
from dataclasses import dataclass

DT_NEEDED, DT_STRTAB, DT_SONAME, DT_RUNPATH = 1, 5, 14, 29
PT_LOAD, PT_DYNAMIC, SHT_PROGBITS, SHT_STRTAB = 1, 2, 1, 3


@dataclass
class Symlink:
    target: str


def library(soname, *, needs=(), runpath="", section=(".rodata", bytes(2048))):
    """An x86-64 shared library with no code, and one section given as (name, content)."""
    entries = [(DT_SONAME, soname), *((DT_NEEDED, name) for name in needs)]
    entries += [(DT_RUNPATH, runpath)] if runpath else []
    strings, dynamic = f"\0{section[0]}\0".encode(), b""
    for tag, text in entries:
        dynamic += struct.pack("<qQ", tag, len(strings))
        strings += f"{text}\0".encode()
    strings_at = 64 + 2 * 56 + 2 * 64  # After the header, two segments and two sections.
    dynamic += struct.pack("<qQ16x", DT_STRTAB, strings_at)
    dynamic_at = strings_at + len(strings)
    content_at = dynamic_at + len(dynamic)
    header = struct.pack(
        "<16sHHI8xQQ4x6H", b"\x7fELF\2\1\1", 3, 62, 1, 64, 64 + 2 * 56, 64, 56, 2, 64, 2, 0
    )
    tables = [
        struct.pack("<I4xQQ8xQ16x", PT_LOAD, 0, 0, content_at),
        struct.pack("<I4xQQ8xQ16x", PT_DYNAMIC, dynamic_at, dynamic_at, len(dynamic)),
        struct.pack("<II16xQQ24x", 0, SHT_STRTAB, strings_at, len(strings)),
        struct.pack("<II16xQQ24x", 1, SHT_PROGBITS, content_at, len(section[1])),
    ]
    return b"".join([header, *tables, strings, dynamic, section[1]])


def cuda_code(*targets):
    """A section with machine code ("sm_90") or PTX 8.0 ("compute_90") for NVIDIA's GPUs."""
    entries = b""
    for kind, number in (target.split("_") for target in targets):
        header = 1 if kind == "compute" else 2, 0x101, 64, 2048, 0, 8, int(number)
        entries += struct.pack("<HHIQ8xHHI32x", *header) + bytes(2048)
    return ".nv_fatbin", struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def rocm_code(*targets):
    """A section with machine code ("gfx90a") for AMD's GPUs."""
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(targets))
    for name in (f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in targets):
        table += struct.pack("<QQQ", 4096, 64, len(name)) + name
    return ".hip_fatbin", table.ljust(4096 + 64, b"\0")


def tar(files):
    """`files` maps each path to text, bytes or a `Symlink`. Those in a `bin` are programs."""
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for path, content in files.items():
                member, data = tarfile.TarInfo(path), _bytes(content)
                member.mode = 0o755 if "bin/" in path else 0o644
                member.size, member.mtime = len(data), 1_600_000_000
                if isinstance(content, Symlink):
                    member.type, member.linkname = tarfile.SYMTYPE, content.target
                archive.addfile(member, io.BytesIO(data))
        return buffer.getvalue()


def conda_package(index, files, *, placeholders, link):
    """A `.conda` file. `placeholders` maps a path to its (prefix, mode)."""
    paths = [{"_path": path, "size_in_bytes": len(_bytes(data))} for path, data in files.items()]
    for entry in paths:
        if entry["_path"] in placeholders:
            entry["prefix_placeholder"], entry["file_mode"] = placeholders[entry["_path"]]
    documents = {"index": index, "paths": {"paths": paths, "paths_version": 1}, "link": link}
    info = {f"info/{name}.json": json.dumps(value) for name, value in documents.items()}
    stem = "{name}-{version}-{build}".format_map(index)
    return _zip(
        {
            "metadata.json": '{"conda_pkg_format_version": 2}',
            f"info-{stem}.tar.zst": _uncompressed_zstd(tar(info)),
            f"pkg-{stem}.tar.zst": _uncompressed_zstd(tar(files)),
        }
    )


def wheel(name, version, files, *, metadata="", entry_points=""):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{entry_points}",
    }
    record = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return _zip(files | {f"{info}/RECORD": record})


def _zip(files):
    with io.BytesIO() as buffer:
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, content in files.items():
                member = zipfile.ZipInfo(path)
                member.external_attr = 0o100644 << 16
                archive.writestr(member, content)
        return buffer.getvalue()


def _uncompressed_zstd(data, block_size=1 << 17):
    """One frame of raw blocks, as in RFC 8878."""
    frame = b"\x28\xb5\x2f\xfd\x00\x38"
    for start in range(0, len(data), block_size):
        block, is_last = data[start : start + block_size], start + block_size >= len(data)
        frame += (len(block) << 3 | is_last).to_bytes(3, "little") + block
    return frame


def _bytes(content):
    if isinstance(content, Symlink):
        return b""
    return content.encode() if isinstance(content, str) else content
