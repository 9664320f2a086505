"""HTTP requests, the retry policy, and downloads that are resumed, checked and cached."""

from sifkit.net.download import Downloader, local_path
from sifkit.net.failures import NotFoundError, TransientError, download_error, hint_for, unreachable
from sifkit.net.settings import CA_VARIABLES, TIMEOUT, NetworkSettings, ca_bundle

__all__ = [
    "CA_VARIABLES",
    "TIMEOUT",
    "Downloader",
    "NetworkSettings",
    "NotFoundError",
    "TransientError",
    "ca_bundle",
    "download_error",
    "hint_for",
    "local_path",
    "unreachable",
]
