"""HTTP, and downloads that are resumed, checked and cached."""

import fcntl
import hashlib
import os
import ssl
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from functools import cached_property
from io import BufferedRandom
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from sifkit import cache
from sifkit.errors import SifkitError, redact
from sifkit.files import hold, sha256_file
from sifkit.version import VERSION

if TYPE_CHECKING:
    import requests

ATTEMPTS = 4
TIMEOUT = (15, 60)  # Seconds to connect, and to wait for the next byte.
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT")


class Vanished(SifkitError):
    """The server no longer has a file."""


def ca_bundle() -> str | None:
    """The user's certificate authorities, or else the system's."""
    named = (os.environ.get(name, "") for name in CA_VARIABLES)
    return next(filter(os.path.isfile, named), ssl.get_default_verify_paths().cafile)


def session() -> "requests.Session":
    """A session that follows the user's proxies, CAs and `.netrc`, and retries with back-off."""
    import requests.adapters

    retry = requests.adapters.Retry(
        total=ATTEMPTS - 1,
        backoff_factor=0.25,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    http = requests.Session()
    http.headers["User-Agent"] = f"sifkit/{VERSION}"
    http.verify = ca_bundle() or True
    for scheme in ("http://", "https://"):
        http.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry, pool_maxsize=32))
    return http


def unreachable(url: str, error: Exception) -> SifkitError:
    """Word a failed request by its root cause, not by the layers that wrap it."""
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(cause, ssl.SSLError):
        hint = "if your network has its own certificate authority, name it in SSL_CERT_FILE"
    else:
        hint = "check the network connection and any proxy settings, then try again"
    return SifkitError(f"cannot reach {redact(url)}: {redact(str(cause))}", hint=hint)


class Downloader:
    """Fetches files into the cache. Threads may share one.

    Locks hold no credentials, so they are put back from the `secret_urls` that the user gave.
    """

    def __init__(self, *, offline: bool = False, secret_urls: Iterable[str] = ()) -> None:
        self.offline, self._cancelled = offline, False
        self._secrets = {redact(url): url for url in secret_urls if redact(url) != url}

    @cached_property
    def session(self) -> "requests.Session":
        return session()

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
        for public, secret in self._secrets.items():
            if url == public or url.startswith(f"{public.rstrip('/')}/"):
                return secret + url.removeprefix(public)
        wanted = urlsplit(url)
        for known in map(urlsplit, self._secrets.values()):
            if (known.scheme, known.netloc.rpartition("@")[2]) == wanted[:2]:
                return wanted._replace(netloc=known.netloc).geturl()
        return url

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
        with self.session.get(
            self.with_credentials(url), headers=headers, stream=True, timeout=TIMEOUT
        ) as reply:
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


def refusal(name: str, url: str, status: int) -> SifkitError:
    message = f"cannot download {name}: {redact(url)} answers with HTTP {status}"
    if status in (404, 410):
        return Vanished(message, hint="it is gone upstream; use a mirror, or lock with --upgrade")
    if status in (401, 403):
        return SifkitError(message, hint="give that host's credentials in ~/.netrc")
    return SifkitError(message, hint="try again later")


def local_path(url: str) -> Path:
    """The path in a `file:` URL."""
    return Path(unquote(urlsplit(url).path))


def _is_sound(path: Path) -> bool:
    if path.is_file() and sha256_file(path) == path.name:
        cache.touch(path)
        return True
    return False


def _claim(path: Path) -> BufferedRandom:
    """Open `path` for appending, once no other process is writing it."""
    while True:
        file = path.open("a+b")
        hold(file.fileno(), fcntl.LOCK_EX)
        if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
            return file
        file.close()


def _copy_local(name: str, url: str, file: BufferedRandom) -> str:
    path, digest = local_path(url), hashlib.sha256()
    if not path.is_file():
        raise Vanished(f"cannot read {name}: there is no {path}", hint="put it back, or lock again")
    file.truncate(0)
    with path.open("rb") as source:
        while data := source.read(1 << 20):
            digest.update(data)
            file.write(data)
    return digest.hexdigest()
