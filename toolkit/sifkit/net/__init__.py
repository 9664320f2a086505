"""HTTP requests, the retry policy, and downloads that are resumed, checked and cached."""

from sifkit.net.download import Downloader, local_path
from sifkit.net.failures import (
    ChangedError,
    NotFoundError,
    TransientError,
    download_error,
    hint_for,
    refuse_login_page,
    unreachable,
)
from sifkit.net.settings import CA_VARIABLES, TIMEOUT, NetworkSettings, ca_bundle

__all__ = [
    "CA_VARIABLES",
    "TIMEOUT",
    "ChangedError",
    "Downloader",
    "NetworkSettings",
    "NotFoundError",
    "TransientError",
    "ca_bundle",
    "download_error",
    "hint_for",
    "local_path",
    "refuse_login_page",
    "unreachable",
]
