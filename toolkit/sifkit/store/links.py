"""Read ranges of a remote file over HTTP. Public, presigned and signed-in reads all come here."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import BinaryIO, cast

import requests

from sifkit import net
from sifkit.core.errors import SifkitError, redact
from sifkit.formats.sif import FIRST_PARTITION_OFFSET
from sifkit.imagefile.index import Extent
from sifkit.store import delta
from sifkit.store.transfer import FIRST_ATTEMPTS, Transient, retrying

CHUNK = 1 << 18  # Small enough to stay in the CPU's cache between decryption and write.
Explain = Callable[[int, str], SifkitError]  # From the HTTP status and S3's error code.


class Refused(SifkitError):
    """A server's final answer; `code` is S3's word for it."""

    def __init__(self, code: str, message: str, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.code = code


class RemoteFile:
    """Opening one fetches its first bytes, which tell its size and whether ranges are served."""

    def __init__(self, session: requests.Session, url: str, explain: Explain | None = None) -> None:
        self.session, self.url, self.name = session, url, redact(url)
        self._explain = explain or self._explain_link
        retrying(self._probe, FIRST_ATTEMPTS)

    def _probe(self) -> None:
        with self._get(0, FIRST_PARTITION_OFFSET) as reply:
            self.ranged = reply.status_code == 206
            length = reply.headers.get("Content-Range" if self.ranged else "Content-Length", "")
            if not (match := re.fullmatch(r"(?:.*/)?([1-9][0-9]{0,12})", length)):
                raise SifkitError(
                    f"{self.name} is not a file of known size", hint="give a direct link to it"
                )
            self.size = int(match[1])
            self.version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
            self.head = next(reply.iter_content(FIRST_PARTITION_OFFSET), b"")

    @cached_property
    def extents(self) -> tuple[Extent, ...]:
        """From the image's own index, at the cost of one small request."""
        return tuple(delta.extents_of(cast(BinaryIO, _Reader(self)))) if self.ranged else ()

    def fetch(self, offset: int, size: int, write: Callable[[bytes, int], object]) -> None:
        """Hand each piece of a range to `write` with its offset, and go on after a lost link."""
        position, end = offset, offset + size

        def rest() -> None:
            nonlocal position
            position = position if self.ranged else 0
            with self._get(position, end) as reply:
                if self.ranged and reply.status_code != 206:
                    raise Transient(f"{self.name} stopped serving ranges", hint="try again")
                for data in reply.iter_content(CHUNK):
                    write(data[: end - position], position)
                    position = min(position + len(data), end)
            if position < end:
                raise Transient(f"{self.name} ended early", hint="try again")

        retrying(rest)

    @contextmanager
    def _get(self, start: int, end: int) -> Iterator[requests.Response]:
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        try:
            with self.session.get(
                self.url,
                headers=headers,
                stream=True,
                timeout=net.TIMEOUT,
                verify=self.session.verify,  # Or requests would prefer its own variables.
            ) as reply:
                if not reply.ok:
                    code = re.search(rb"<Code>(\w+)<", next(reply.iter_content(4096), b""))
                    raise self._explain(reply.status_code, code[1].decode() if code else "")
                yield reply
        except (requests.RequestException, ValueError) as error:
            failure = net.unreachable(self.url, error)
            raise Transient(str(failure), hint=failure.hint) from None

    def _explain_link(self, status: int, code: str) -> SifkitError:
        message = f"{self.name} answers with HTTP {status} {code}".rstrip()
        if is_passing(status, code):
            return Transient(message, hint="try again later")
        if status not in (400, 401, 403):
            hint = "check the link; the image may have been deleted"
        elif "?" in self.url:
            hint = (
                "the link or its key has expired, or it was cut short (put it in quotes); "
                "`sifkit push --link 7d` makes a new one"
            )
        else:
            hint = "it is not public: push it with --public, or pull its lumio:// or s3:// address"
        return Refused(code, message, hint=hint)


def is_passing(status: int, code: str) -> bool:
    """Whether the same request may succeed later."""
    return status in (408, 429, 500, 502, 503, 504) or code in ("RequestTimeout", "BadDigest")


def anonymous_session() -> requests.Session:
    """A session that adds nothing from `.netrc`, which S3 would take for a second signature."""
    session = net.session()
    session.auth = lambda request: request
    return session


class _Reader(io.RawIOBase):
    """As much of a file as the SIF reader needs."""

    def __init__(self, remote: RemoteFile) -> None:
        self.remote, self.position = remote, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (self.remote.size if whence == os.SEEK_END else 0)
        return self.position

    def read(self, size: int = -1) -> bytes:
        start, self.position = self.position, min(self.position + size, self.remote.size)
        if self.position <= max(start, len(self.remote.head)):
            return self.remote.head[start : self.position]
        pieces: list[bytes] = []
        self.remote.fetch(start, self.position - start, lambda data, _: pieces.append(data))
        return b"".join(pieces)
