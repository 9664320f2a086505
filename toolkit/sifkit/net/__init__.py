"""HTTP, and downloads that are resumed, checked and cached."""

from sifkit.net.download import Downloader, local_path
from sifkit.net.failures import NotFoundError, hint_for, refusal, unreachable
from sifkit.net.settings import CA_VARIABLES, TIMEOUT, NetworkSettings, ca_bundle, session

__all__ = [
    "CA_VARIABLES",
    "TIMEOUT",
    "Downloader",
    "NetworkSettings",
    "NotFoundError",
    "ca_bundle",
    "hint_for",
    "local_path",
    "refusal",
    "session",
    "unreachable",
]
