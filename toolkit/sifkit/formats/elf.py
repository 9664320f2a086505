"""Read which libraries an x86-64 ELF file needs, and which GPUs it has code for.

A build reads thousands of binaries. pyelftools takes 3 to 5 ms for each, so the three tables that
matter are unpacked here directly, and the tests compare the result with pyelftools.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from sifkit.core.model import Model
from sifkit.formats import device_code

MAGIC = b"\x7fELF"
LITTLE_ENDIAN_64, EXECUTABLE, SHARED, X86_64 = b"\2\1", 2, 3, 62
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
DT_NULL, DT_NEEDED, DT_STRTAB, DT_SONAME, DT_RPATH, DT_RUNPATH = 0, 1, 5, 14, 15, 29
SHT_PROGBITS = 1

HEADER = struct.Struct("<4s2s10xHH12xQQ8xH2xHH")
SEGMENT = struct.Struct("<I4xQQ8xQ16x")
SECTION = struct.Struct("<II16xQQ24x")
DYNAMIC = struct.Struct("<qQ")
MAX_DYNAMIC_SIZE, MAX_STRING_SIZE = 2048 * DYNAMIC.size, 1 << 15

DEVICE_SECTIONS = {".nv_fatbin": device_code.read_cuda, ".hip_fatbin": device_code.read_hip}


class Binary(Model):
    """An executable or a shared library."""

    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    interpreter: str | None = None
    targets: tuple[str, ...] = ()  # Sorted: "compute_90", "gfx90a", "sm_70", "sm_90a".
    device_size: int = 0  # Bytes of device code.
    ptx_version: tuple[int, int] | None = None  # The newest PTX language version in it.


def read_binary(file: BinaryIO) -> Binary | None:
    """Describe a seekable file; None unless it is a valid x86-64 executable or shared library."""
    try:
        return _describe(_Elf(file, file.seek(0, os.SEEK_END)))
    except _Unreadable:
        return None


class _Unreadable(Exception):
    pass


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


@dataclass(frozen=True)
class _Elf:
    file: BinaryIO
    size: int

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise _Unreadable
        self.file.seek(offset)
        return self.file.read(size)

    def string(self, offset: int) -> str:
        for size in (256, MAX_STRING_SIZE):
            text, ended, _ = self.read(offset, min(size, abs(self.size - offset))).partition(b"\0")
            if ended:
                return text.decode(errors="replace")
        raise _Unreadable


def _describe(elf: _Elf) -> Binary:
    magic, layout, kind, machine, *tables = HEADER.unpack(elf.read(0, HEADER.size))
    segments_at, sections_at, segment_count, section_count, names_section = tables
    if (magic, layout, machine) != (MAGIC, LITTLE_ENDIAN_64, X86_64):
        raise _Unreadable
    if kind not in (EXECUTABLE, SHARED):
        raise _Unreadable

    table = elf.read(segments_at, segment_count * SEGMENT.size)
    segments = [_Segment(*fields) for fields in SEGMENT.iter_unpack(table)]
    interpreter = _first(segments, PT_INTERP)
    strings = _dynamic_strings(elf, segments)
    code = device_code.DeviceCode()
    for name, offset, size in _device_sections(elf, sections_at, section_count, names_section):
        DEVICE_SECTIONS[name](device_code.Region(elf.file, offset, size), code)

    return Binary(
        soname=next(iter(strings[DT_SONAME]), None),
        needed=tuple(strings[DT_NEEDED]),
        rpath=_folders(strings[DT_RPATH]),
        runpath=_folders(strings[DT_RUNPATH]),
        interpreter=elf.string(interpreter.offset) if interpreter else None,
        targets=tuple(sorted(code.targets)),
        device_size=code.size,
        ptx_version=code.ptx_version,
    )


def _first(segments: list[_Segment], kind: int) -> _Segment | None:
    # A file of detached debug symbols keeps its segments, but with no content.
    return next((segment for segment in segments if segment.kind == kind and segment.size), None)


def _folders(paths: list[str]) -> tuple[str, ...]:
    return tuple(folder for path in paths for folder in path.split(":") if folder)


def _dynamic_strings(elf: _Elf, segments: list[_Segment]) -> dict[int, list[str]]:
    """Find the strings through the segments, as the loader does: sections may be stripped."""
    strings: dict[int, list[str]] = {DT_NEEDED: [], DT_SONAME: [], DT_RPATH: [], DT_RUNPATH: []}
    if not (dynamic := _first(segments, PT_DYNAMIC)):
        return strings
    size = min(dynamic.size - dynamic.size % DYNAMIC.size, MAX_DYNAMIC_SIZE)
    entries, table_address = [], -1
    for tag, value in DYNAMIC.iter_unpack(elf.read(dynamic.offset, size)):
        if tag == DT_NULL:
            break
        if tag == DT_STRTAB:
            table_address = value
        elif tag in strings:
            entries.append((tag, value))
    for segment in segments:
        if segment.kind == PT_LOAD and 0 <= table_address - segment.address < segment.size:
            table = table_address - segment.address + segment.offset
            for tag, value in entries:
                strings[tag].append(elf.string(table + value))
            return strings
    raise _Unreadable


def _device_sections(
    elf: _Elf, offset: int, count: int, names_section: int
) -> Iterator[tuple[str, int, int]]:
    """The sections with GPU code. A missing section table is no error: the file still runs."""
    try:
        sections = list(SECTION.iter_unpack(elf.read(offset, count * SECTION.size)))
        _, _, names_at, names_size = sections[names_section]
        names = elf.read(names_at, min(names_size, 1 << 20))
    except (_Unreadable, IndexError):
        return
    for name in DEVICE_SECTIONS:
        wanted = f"{name}\0".encode()
        for name_at, kind, start, size in sections if wanted in names else ():
            if kind == SHT_PROGBITS and names.startswith(wanted, name_at) and start < elf.size:
                yield name, start, min(size, elf.size - start)
                break
