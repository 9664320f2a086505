"""The settings of pip, uv and conda, in one form."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

from sifkit.core.errors import FormatError, redact

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, repr=False)  # Any address in it may hold a password.
class MirrorSettings:
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    first_index: bool = False  # Take each package from the first index that has it, as uv does.
    channel_alias: str | None = None
    channels: Mapping[str, str] = field(default_factory=dict)  # A name, and its address.
    proxies: Mapping[str, str] = field(default_factory=dict)  # A scheme, and its proxy.
    certificates: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()  # Addresses that are here only for their credentials.

    @classmethod
    def read(cls, project: Path = Path()) -> Self:
        """What the user has told the three. Variables come before files, and uv before pip."""
        from sifkit.settings import conda, pip, uv

        return cls.merge(
            uv.from_variables(),
            pip.from_variables(),
            conda.from_variables(),
            *uv.from_files(project),
            pip.from_files(),
            *conda.from_files(),
        )

    @classmethod
    def merge(cls, *layers: "MirrorSettings") -> Self:
        """Lists and tables are joined; otherwise the first layer to have a value decides."""
        merged: dict[str, Any] = {}
        for key in (item.name for item in fields(cls)):
            values = [value for layer in layers if (value := getattr(layer, key))]
            if values and isinstance(values[0], tuple):
                merged[key] = tuple(dict.fromkeys(item for value in values for item in value))
            elif values and isinstance(values[0], Mapping):
                merged[key] = {k: v for value in reversed(values) for k, v in value.items()}
            elif values:
                merged[key] = values[0]
        return cls(**merged)

    @property
    def addresses(self) -> list[str]:
        named = (self.index_url, self.channel_alias, *self.channels.values())
        return [*filter(None, named), *self.extra_index_urls, *self.find_links, *self.logins]

    @property
    def indexes(self) -> tuple[str, ...]:
        """All that a lock means by the default index, but for `find_links`."""
        return () if self.no_index else (self.index_url or _pypi(), *self.extra_index_urls)

    def mirror_of(self, index: str) -> str:
        """An index that a spec names, or the user's own in place of the public one."""
        if self.index_url and index.rstrip("/") == _pypi().rstrip("/"):
            return self.index_url
        return index

    def channel_url(self, channel: str) -> str:
        """The address of a channel that is given by name or by address; it ends in a slash."""
        if "://" in channel:
            channel = channel.removeprefix(_public_alias())
        if "://" in channel:
            return f"{channel.rstrip('/')}/"
        name, _, label = channel.strip("/").partition("/")
        if url := self.channels.get(channel) or self.channels.get(name):
            label = "" if channel in self.channels else label
        else:
            url = f"{(self.channel_alias or _public_alias()).rstrip('/')}/{name}"
        return f"{url.rstrip('/')}/{label}".rstrip("/") + "/"

    def channel_name(self, url: str) -> str:
        """The inverse of `channel_url`, less any credentials."""
        url = f"{redact(url).rstrip('/')}/"
        roots = [*self.channels.items(), ("", self.channel_alias), ("", _public_alias())]
        for name, root in roots:
            if root and url.startswith(start := f"{redact(root).rstrip('/')}/"):
                return f"{name}/{url.removeprefix(start)}".strip("/") or url.rstrip("/")
        return url.rstrip("/")


def addresses(words: Iterable[str], origin: object, folder: Path = Path()) -> tuple[str, ...]:
    """URLs for `words`, less local folders that are not here: settings are shared by machines."""
    urls = []
    for word in words:
        if "://" in word and not word.startswith("file:"):
            urls.append(check_url(word, origin))
        elif word:
            path = unquote(urlsplit(word).path) if word.startswith("file:") else word
            if os.path.exists(place := folder / os.path.expanduser(path)):
                urls.append(place.resolve().as_uri())
    return tuple(urls)


def first(urls: Iterable[str]) -> str | None:
    return next(iter(urls), None)


def check_url(url: str, origin: object) -> str:
    """A malformed address is never shown, since nobody can tell which part is its password."""
    try:
        parts = urlsplit(url)
        sound = parts.hostname and parts.port != 0 and url.split() == [url]
    except ValueError:
        sound = False
    if not sound:
        raise FormatError(
            f"{origin} has an address that is not a valid URL",
            hint="in a password, write / as %2F, # as %23, ? as %3F and a space as %20",
        )
    return url


def load(path: Path, parse: Callable[[str], T]) -> T:
    """A missing or unreadable file counts as empty."""
    is_there = os.path.isfile(path) and os.access(path, os.R_OK)
    return parse(path.read_text("utf-8-sig", "replace") if is_there else "")


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Parsers quote the line that they stumble on, password and all, so their words are dropped."""
    faults += (ValueError, TypeError, AttributeError, LookupError, RecursionError)
    try:
        yield
    except faults as error:
        line = re.search(r"\bline:? +(\d+)", str(error))
        raise FormatError(
            f"cannot understand the settings in {path}"
            + (f", near line {line[1]}" if line else ""),
            hint="correct that file, or move it away",
        ) from None


def config_folders() -> list[Path]:
    """The user's folder of settings, then the system's."""
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder) for folder in (user, *system) if folder]


def is_true(word: str | None) -> bool:
    return (word or "").lower() in ("1", "true", "yes", "on")


def _pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _public_alias() -> str:
    from rattler import Channel

    return Channel("x").base_url.removesuffix("x/")
