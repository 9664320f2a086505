"""Where this machine gets packages from. A lock names none of it, so it works behind any mirror."""

from sifkit.settings.model import MirrorSettings

__all__ = ["MirrorSettings"]
