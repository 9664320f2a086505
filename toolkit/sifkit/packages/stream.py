"""Read a sequence of byte chunks as if it were a file."""

from collections.abc import Iterable
from typing import IO, cast


class _ChunkReader:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = iter(chunks), b""

    def read(self, size: int = -1) -> bytes:
        parts, length = [self._rest] if self._rest else [], len(self._rest)
        while (size < 0 or length < size) and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            length += len(chunk)
        data = b"".join(parts)
        data, self._rest = (data, b"") if size < 0 else (data[:size], data[size:])
        return data


def stream(chunks: Iterable[bytes]) -> IO[bytes]:
    """Only `read` works. Unlike `io`'s classes, it does not copy a chunk that is read whole."""
    return cast("IO[bytes]", _ChunkReader(chunks))
