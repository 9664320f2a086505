"""Where this machine gets packages from. A lock names none of it, so it works behind any mirror."""

import os
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Settings:
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()

    @classmethod
    def read(cls) -> Self:
        return cls(os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("PIP_INDEX_URL"))

    @property
    def default_index(self) -> str:
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        return self.index_url or PYPI_SIMPLE_ENDPOINT

    def channel_url(self, channel: str) -> str:
        """The address of a channel that is given by name or by address; it ends in a slash."""
        from rattler import Channel

        return f"{channel.rstrip('/')}/" if "://" in channel else Channel(channel).base_url

    def channel_name(self, url: str) -> str:
        """The inverse of `channel_url`."""
        alias = self.channel_url("x").removesuffix("x/")
        return url.removeprefix(alias).rstrip("/")
