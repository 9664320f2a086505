"""Apply NetworkSettings to requests. This is a separate module because requests imports slowly."""

from typing import Any

from requests import PreparedRequest, Response, Session
from requests.adapters import HTTPAdapter
from requests.utils import should_bypass_proxies


class TokenKeepingSession(Session):
    """After a redirect, requests would replace a token with a login from `.netrc`."""

    def rebuild_auth(self, prepared_request: PreparedRequest, response: Response) -> None:
        if not str(prepared_request.headers.get("Authorization")).startswith("Bearer "):
            super().rebuild_auth(prepared_request, response)  # type: ignore[no-untyped-call]
        elif self.should_strip_auth(response.url, prepared_request.url or ""):  # type: ignore[no-untyped-call]
            del prepared_request.headers["Authorization"]


class Adapter(HTTPAdapter):
    """Sets the certificates and the proxy for each request.

    They cannot be set on the session: REQUESTS_CA_BUNDLE would override its `verify`, and its
    `proxies` would override NO_PROXY.
    """

    def __init__(self, ca_bundle: str | None, proxy: str | None) -> None:
        super().__init__(pool_maxsize=32)
        self._verify, self._proxy = ca_bundle or True, proxy

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        if options.get("verify") is not False:
            options["verify"] = self._verify
        if self._proxy and not should_bypass_proxies(request.url or "", None):
            options["proxies"] = {"all": self._proxy}
        return super().send(request, *arguments, **options)
