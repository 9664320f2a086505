"""Where a route meets requests. It is apart because requests is slow to import."""

from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter, Retry
from requests.utils import should_bypass_proxies

RETRY = Retry(
    total=3, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
)


class Adapter(HTTPAdapter):
    """A session's `verify` would lose to REQUESTS_CA_BUNDLE, and its `proxies` beat NO_PROXY."""

    def __init__(self, ca_bundle: str | None, proxy: str | None) -> None:
        super().__init__(max_retries=RETRY, pool_maxsize=32)
        self._verify, self._proxy = ca_bundle or True, proxy

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        if options.get("verify") is not False:
            options["verify"] = self._verify
        if self._proxy and not should_bypass_proxies(request.url or "", None):
            options["proxies"] = {"all": self._proxy}
        return super().send(request, *arguments, **options)
