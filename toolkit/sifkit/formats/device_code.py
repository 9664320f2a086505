"""The GPU targets in CUDA fat binaries and HIP offload bundles, read from their headers alone.

    .nv_fatbin    containers: magic, version, header size, size; then a run of entries, each with
                  kind, header size, payload size, language version, architecture and flags
    .hip_fatbin   bundles: magic, count; then offset, size and name for each code object.
                  A bundle may be compressed whole, behind a header that starts with CCOB.

Damaged data is not an error here. Whatever can be read is reported.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import zstandard

CONTAINER_MAGIC = struct.pack("<I", 0xBA55ED50)
CONTAINER = struct.Struct("<6xHQ")
ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
PTX, CUBIN = 1, 2
ONE_ARCHITECTURE, ONE_FAMILY = 1 << 20, 1 << 21  # The flags of sm_90a and of sm_100f.
ARCHITECTURES = range(10, 1000)
SMALLEST_KERNEL = 1200  # Bytes: a cubin with nothing in it has about 900.

BUNDLE_MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
BUNDLE = struct.Struct("<24sQ")
CODE_OBJECT = struct.Struct("<QQQ")
AMD_TARGET = re.compile(rb"amdhsa--?(gfx[0-9a-z-]{1,20}|amdgcnspirv)(?::|$)")
COMPRESSED = struct.Struct("<4xHH")
# For each version: the size of the header, and the width of its field for the bundle's size.
COMPRESSED_LAYOUTS = {1: (20, 0), 2: (24, 4), 3: (32, 8)}
ZLIB = 0  # The other method is zstd.
SMALLEST_BUNDLE = 64
BUNDLE_TABLE_SIZE = 1 << 14  # Room for 250 targets.
ZSTD_BLOCK_SIZE = 1 << 17
SMALL_ZSTD_FRAME = zstandard.FRAME_HEADER + b"\x00\x40"  # No stated size; a window of 256 kB.
SEARCH_STEP = 1 << 10


@dataclass
class DeviceCode:
    """What the readers have found so far in one binary."""

    targets: set[str] = field(default_factory=set)
    size: int = 0
    ptx_version: tuple[int, int] | None = None


@dataclass(frozen=True)
class Region:
    """A range of bytes that lies within a file."""

    file: BinaryIO
    start: int
    size: int

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at the end of the region, and none beyond it."""
        if offset >= self.size:
            return b""
        self.file.seek(self.start + offset)
        return self.file.read(min(size, self.size - offset))

    def find(self, offset: int, *magics: bytes) -> int | None:
        """Where the next of `magics` starts. The linker pads between records."""
        while chunk := self.read(offset, 2 * SEARCH_STEP):
            if found := [at for magic in magics if (at := chunk.find(magic)) >= 0]:
                return offset + min(found)
            offset += SEARCH_STEP
        return None


class _Entry(NamedTuple):
    kind: int
    header_size: int
    size: int
    minor: int
    major: int
    architecture: int
    flags: int
    inflated_size: int  # Zero unless the payload is compressed.

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & ONE_ARCHITECTURE else "f" if self.flags & ONE_FAMILY else ""
        return f"{'compute' if self.kind == PTX else 'sm'}_{self.architecture}{suffix}"


def read_cuda(section: Region, code: DeviceCode) -> None:
    """Add the cubins (sm_90) and the PTX (compute_90) of a `.nv_fatbin` section to `code`."""
    for entry, payload in _entries(section):
        if entry.kind not in (PTX, CUBIN) or entry.architecture not in ARCHITECTURES:
            continue
        if entry.kind == PTX:
            code.ptx_version = max(code.ptx_version or (0, 0), (entry.major, entry.minor))
        elif _has_no_kernel(entry, section, payload):
            continue
        code.targets.add(entry.target)
        code.size += min(entry.size, section.size)


def _entries(section: Region) -> Iterator[tuple[_Entry, int]]:
    """Each entry of each container, with the offset of its payload."""
    end = 0
    while (start := section.find(end, CONTAINER_MAGIC)) is not None:
        if len(header := section.read(start, CONTAINER.size)) < CONTAINER.size:
            return
        header_size, size = CONTAINER.unpack(header)
        start += max(header_size, CONTAINER.size)
        end = start + size
        while start < end and len(header := section.read(start, ENTRY.size)) == ENTRY.size:
            entry = _Entry(*ENTRY.unpack(header))
            if entry.header_size < ENTRY.size:
                break
            yield entry, start + entry.header_size
            start += entry.header_size + entry.size


def _has_no_kernel(cubin: _Entry, section: Region, payload: int) -> bool:
    """For host-only code nvcc leaves an empty cubin of its default target, as in cuFFT."""
    if cubin.inflated_size:
        return cubin.inflated_size < SMALLEST_KERNEL
    return cubin.size < SMALLEST_KERNEL and b".nv.info" in section.read(payload, cubin.size)


def read_hip(section: Region, code: DeviceCode) -> None:
    """Add the architectures (gfx90a) of a `.hip_fatbin` section to `code`."""
    end = 0
    while (start := section.find(end, BUNDLE_MAGIC, COMPRESSED_MAGIC)) is not None:
        table = section.read(start, BUNDLE_TABLE_SIZE)
        if table.startswith(COMPRESSED_MAGIC):
            table, size = _inflate_table(section.read(start, ZSTD_BLOCK_SIZE + BUNDLE_TABLE_SIZE))
            _read_bundle(table, code)
        else:
            size = _read_bundle(table, code)
        end = start + max(size, SMALLEST_BUNDLE)
    code.size += section.size if code.targets else 0


def _read_bundle(table: bytes, code: DeviceCode) -> int:
    """Add the targets that a bundle's table names, and return the size of the whole bundle."""
    if len(table) < BUNDLE.size or not table.startswith(BUNDLE_MAGIC):
        return 0
    position, end = BUNDLE.size, 0
    for _ in range(BUNDLE.unpack_from(table)[1]):
        if position + CODE_OBJECT.size > len(table):
            break
        offset, size, name_size = CODE_OBJECT.unpack_from(table, position)
        position += CODE_OBJECT.size + name_size
        if match := AMD_TARGET.search(table[position - name_size : position]):
            code.targets.add(match[1].decode())
            end = max(end, offset + size)
    return end


def _inflate_table(data: bytes) -> tuple[bytes, int]:
    """The start of a compressed bundle's content, and its size in the file (0 if not stated)."""
    try:
        version, method = COMPRESSED.unpack_from(data)
        header_size, width = COMPRESSED_LAYOUTS[version]
        size = int.from_bytes(data[COMPRESSED.size : COMPRESSED.size + width], "little")
        stream = data[header_size:]
        if method == ZLIB:
            return zlib.decompressobj().decompress(stream, BUNDLE_TABLE_SIZE), size
        # The frame asks for a buffer as large as the bundle. We read only its first block, so
        # we replace the frame's header by one that asks for a small buffer.
        stream = SMALL_ZSTD_FRAME + stream[zstandard.frame_header_size(stream) :]
        with zstandard.ZstdDecompressor().stream_reader(stream) as reader:
            return reader.read1(BUNDLE_TABLE_SIZE), size
    except (struct.error, KeyError, zlib.error, zstandard.ZstdError):
        return b"", 0
