"""The way out of this machine, told alike to requests, uv, rattler and git."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sifkit.core import cache
from sifkit.core.files import write_atomically
from sifkit.core.version import VERSION

if TYPE_CHECKING:
    import requests

TIMEOUT = (15, 60)  # Seconds to connect, and to wait for the next byte.
CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
)


@dataclass(frozen=True)
class NetworkSettings:
    """Proxies and certificate authorities, beyond those that the usual variables name."""

    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)  # By scheme.
    certificates: Sequence[str] = ()

    @cached_property
    def ca_bundle(self) -> str | None:
        """One file with the system's authorities and all of the user's: each library takes one."""
        import ssl

        system = ssl.get_default_verify_paths().openssl_cafile
        named = [*self.certificates, *(os.environ.get(name, "") for name in CA_VARIABLES)]
        if not (
            own := [path for path in named if os.path.isfile(path) and os.access(path, os.R_OK)]
        ):
            return system if os.path.isfile(system) else None
        if not os.path.isfile(system):
            from requests.utils import DEFAULT_CA_BUNDLE_PATH as system
        paths = list(dict.fromkeys(map(os.path.realpath, (*own, system))))
        if len(paths) == 1:
            return paths[0]
        content = b"\n".join(Path(path).read_bytes() for path in paths)
        bundle = cache.folder("downloads") / hashlib.sha256(content).hexdigest()
        write_atomically(bundle, content)
        return str(bundle)

    @cached_property
    def variables(self) -> dict[str, str]:
        """What another program needs in its environment to take this route."""
        from urllib.request import getproxies_environment

        proxies = getproxies_environment()
        if proxies.keys().isdisjoint({"http", "https", "all"}):
            proxies |= self.proxies
        variables = {
            spell(f"{scheme}_proxy"): proxies[scheme]
            for scheme in proxies.keys() & {"http", "https", "all", "no"}
            for spell in (str.lower, str.upper)
        }
        return variables | (dict.fromkeys(CA_VARIABLES, self.ca_bundle) if self.ca_bundle else {})

    @contextmanager
    def exported(self) -> Iterator[None]:
        """For rattler, which looks in this process's environment when it makes a client."""
        before = {name: os.environ.get(name) for name in self.variables}
        os.environ.update(self.variables)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value

    def session(self) -> "requests.Session":
        """A session that follows this route and the user's `.netrc`, and retries with back-off."""
        import requests

        from sifkit.net.adapter import Adapter

        http = requests.Session()
        http.headers["User-Agent"] = f"sifkit/{VERSION}"
        for scheme in ("http", "https"):
            proxy = self.variables.get(f"{scheme}_proxy")
            http.mount(f"{scheme}://", Adapter(self.ca_bundle, proxy))
        return http


def ca_bundle() -> str | None:
    return NetworkSettings().ca_bundle


def session() -> "requests.Session":
    return NetworkSettings().session()
