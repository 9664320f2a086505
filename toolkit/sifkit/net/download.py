"""Downloads that are resumed, checked and cached."""

import fcntl
import hashlib
import os
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property
from io import BufferedRandom
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from sifkit.core import cache
from sifkit.core.errors import SifkitError, redact
from sifkit.core.files import hold, sha256_file
from sifkit.net.failures import NotFoundError, refusal, unreachable
from sifkit.net.settings import TIMEOUT, NetworkSettings

if TYPE_CHECKING:
    import requests


class Downloader:
    """Fetches files into the cache. Threads may share one.

    Locks hold no credentials, so they are put back from the `secret_urls` that the user gave.
    """

    def __init__(
        self,
        *,
        offline: bool = False,
        secret_urls: Iterable[str] = (),
        network: NetworkSettings | None = None,
    ) -> None:
        self.offline, self.network, self._cancelled = offline, network or NetworkSettings(), False
        # The longest first, since each index on a host may have a login of its own.
        secrets = sorted(secret_urls, key=lambda url: -len(redact(url)))
        self._secrets = [(redact(url), url) for url in secrets if redact(url) != url]

    @cached_property
    def session(self) -> "requests.Session":
        return self.network.session()

    def cancel(self) -> None:
        """Stop the downloads of every thread. What they have received is kept."""
        self._cancelled = True

    def require_network(self, purpose: str) -> None:
        if self.offline:
            raise SifkitError(
                f"cannot {purpose} while offline",
                hint="build once without --offline, which fills the cache",
            )

    def with_credentials(self, url: str) -> str:
        if redact(url) == url:
            for public, secret in self._secrets:
                if url == public:
                    return secret
                # A token right after the host is conda's, and means nothing to an index there.
                has_tail = urlsplit(public).path.strip("/") and "?" not in secret
                if has_tail and url.startswith(start := f"{public.rstrip('/')}/"):
                    return f"{secret.rstrip('/')}/{url.removeprefix(start)}"
        wanted = urlsplit(url)
        for known in (urlsplit(secret) for _, secret in self._secrets):
            host = known.netloc.rpartition("@")[2]
            if host != known.netloc and (known.scheme, host) == wanted[:2]:
                return wanted._replace(netloc=known.netloc).geturl()
        return url

    def authorization(self, url: str) -> str | None:
        """The header that logs in at `url`, from an address with credentials or from `.netrc`."""
        from requests.utils import get_netrc_auth

        parts = urlsplit(self.with_credentials(url))
        given = parts.username, parts.password
        login = None if parts.password else get_netrc_auth(url)
        if not login and any(given):
            login = unquote(given[0] or ""), unquote(given[1] or "")
        return login and f"Basic {b64encode(':'.join(login).encode()).decode()}"

    def get(self, url: str, headers: Mapping[str, str], **options: Any) -> "requests.Response":
        def log_in(request: "requests.PreparedRequest") -> "requests.PreparedRequest":
            if "Authorization" not in headers and (login := self.authorization(url)):
                request.headers["Authorization"] = login
            return request

        address = self.with_credentials(url)
        return self.session.get(address, headers=headers, auth=log_in, timeout=TIMEOUT, **options)

    def fetch(
        self,
        name: str,
        locate: Callable[[], str],
        sha256: str | None,
        *,
        headers: Callable[[], Mapping[str, str]] = dict,
    ) -> Path:
        """Return a file with this hash; only if it is not cached are `locate` and `headers` called.

        With no hash the content is taken on trust, and the name of the result is its hash.
        """
        folder = cache.folder("downloads")
        if sha256 and _is_sound(folder / sha256):
            return folder / sha256
        self.require_network(f"download {name}")
        url = locate()
        partial = folder / f"{sha256 or cache.key(url)}.resume"
        with _claim(partial) as file:
            if sha256 and _is_sound(folder / sha256):  # Another build fetched it meanwhile.
                partial.unlink()
                return folder / sha256
            resumed = file.seek(0, os.SEEK_END) > 0
            if resumed and not sha256:
                file.truncate(0)
            actual = self._download(name, url, headers, file)
            if resumed and sha256 and actual != sha256:  # The fault may lie in the older part.
                file.truncate(0)
                actual = self._download(name, url, headers, file)
            if sha256 and actual != sha256:
                partial.unlink()
                raise SifkitError(
                    f"{name} from {redact(url)} has SHA-256 {actual}, but {sha256} was expected",
                    hint="the server or a proxy sends other bytes than were locked; "
                    "if the new file is right, lock again with --upgrade",
                )
            file.flush()
            return partial.replace(folder / actual)

    def _download(
        self, name: str, url: str, headers: Callable[[], Mapping[str, str]], file: BufferedRandom
    ) -> str:
        """Append the rest of `url` to `file`, for as long as attempts make progress."""
        if url.startswith("file:"):
            return _copy_local(name, url, file)
        import requests

        failures = 0
        while True:
            before = file.seek(0, os.SEEK_END)
            try:
                return self._attempt(name, url, headers(), file)
            except requests.RequestException as error:
                failures = 0 if file.tell() > before else failures + 1
                if failures >= 2:  # The session has retried each of them too.
                    raise unreachable(url, error) from None
                time.sleep(0.5 * failures)

    def _attempt(
        self, name: str, url: str, headers: Mapping[str, str], file: BufferedRandom
    ) -> str:
        headers = {**headers, "Accept-Encoding": "identity"}
        if file.tell():
            headers["Range"] = f"bytes={file.tell()}-"
        with self.get(url, headers, stream=True) as reply:
            if reply.status_code == 200:
                file.truncate(0)
            elif reply.status_code not in (206, 416):  # With 416, nothing was left to send.
                raise refusal(name, url, reply.status_code)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256")
            for data in reply.iter_content(1 << 20) if reply.ok else ():
                if self._cancelled:
                    raise CancelledError
                digest.update(data)
                file.write(data)
        return digest.hexdigest()


def local_path(url: str) -> Path:
    """The path in a `file:` URL."""
    return Path(unquote(urlsplit(url).path))


def _is_sound(path: Path) -> bool:
    if path.is_file() and sha256_file(path) == path.name:
        cache.touch(path)
        return True
    return False


@contextmanager
def _claim(path: Path) -> Iterator[BufferedRandom]:
    """Open `path` for appending, once no other process is writing it. It is not left empty."""
    while True:
        with path.open("a+b") as file:
            hold(file.fileno(), fcntl.LOCK_EX)
            if _is_named(file, path):
                try:
                    yield file
                finally:
                    if _is_named(file, path) and not file.seek(0, os.SEEK_END):
                        path.unlink()
                return


def _is_named(file: BufferedRandom, path: Path) -> bool:
    return path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))


def _copy_local(name: str, url: str, file: BufferedRandom) -> str:
    path, digest = local_path(url), hashlib.sha256()
    if not path.is_file():
        raise NotFoundError(
            f"cannot read {name}: there is no {path}", hint="put it back, or lock again"
        )
    file.truncate(0)
    with path.open("rb") as source:
        while data := source.read(1 << 20):
            digest.update(data)
            file.write(data)
    return digest.hexdigest()
