"""Names of registry images, in Docker's syntax."""

import re
from dataclasses import dataclass
from typing import Self

from sifkit.core.errors import SifkitError

DOCKER_HUB = "docker.io"
DOCKER_HUB_ALIASES = {"index.docker.io", "registry-1.docker.io"}

_HOST = r"(?:[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)"
    r"(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


@dataclass(frozen=True)
class RegistryReference:
    registry: str
    repository: str
    version: str  # A digest if there is one, or else a tag.

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, name = text.rpartition("://")
        first, slash, rest = name.partition("/")
        if re.search("@.*/", name):  # The error does not show the name, which holds a password.
            raise SifkitError(
                "the base's name holds credentials, which would end up in the lock",
                hint="remove them, and run `docker login` or `podman login`",
            )
        if scheme not in ("", "docker"):
            raise SifkitError(
                f"cannot use {text} as a base: {scheme}:// does not name a registry image",
                hint="write REGISTRY/NAME:TAG, or fetch it as a SIF file and name that",
            )
        has_registry = slash and (first == "localhost" or "." in first or ":" in first)
        registry, name = (first, rest) if has_registry else (DOCKER_HUB, name)
        if not (match := _NAME.fullmatch(name)) or not re.fullmatch(_HOST, registry):
            raise SifkitError(
                f"'{text}' is not the name of an image",
                hint="write [REGISTRY/]NAME[:TAG][@sha256:HASH], with NAME in lower case",
            )
        registry, repository = canonical_registry(registry), match["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, match["digest"] or match["tag"] or "latest")

    def __str__(self) -> str:
        separator = "@" if ":" in self.version else ":"
        return f"{self.registry}/{self.repository}{separator}{self.version}"


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host.lower() in DOCKER_HUB_ALIASES else host.lower()
