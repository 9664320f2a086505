"""What a lock says about a base."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sifkit import progress
from sifkit.errors import SifkitError, redact
from sifkit.model import Model, Sha256
from sifkit.spec.model import check_variable_name

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
BaseKind = Literal["image", "sif", "dockerfile", "definition"]

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SET_BY_THE_RUNTIME = {"HOME", "HOSTNAME", "PWD", "USER"}
SECRET_NAME = re.compile(r"(?i)(^|_)(TOKEN|SECRET|PASSW(OR)?D|(API|ACCESS|SECRET)_?KEY)$")


class Layer(Model):
    digest: Digest
    size: int = Field(ge=0)


class Pinned(Model):
    kind: BaseKind
    source: str  # The reference, or the path from the spec's folder.
    digest: Digest  # Of the x86-64 manifest, of the engine's image, or of the SIF.
    reproducible: bool
    inputs: Sha256 | None = None  # Of a Dockerfile or definition file, and all that it copies.
    layers: tuple[Layer, ...] = ()  # Lowest first. A SIF is its own only layer.
    variables: Mapping[Annotated[str, AfterValidator(check_variable_name)], str] = {}


def fit_to_lock(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Those of a base's variables that a shell can export, less any credentials."""
    kept = {}
    for name, value in variables:
        if name in SET_BY_THE_RUNTIME or not (name.isascii() and name.isidentifier()):
            continue
        if value and SECRET_NAME.search(name):
            progress.warn(f"the base sets {name}, which looks like a secret, so it is left out")
            continue
        kept[name] = redact(value).replace("\0", "").encode(errors="replace").decode()
        if kept[name] != value:
            progress.warn(f"the base's {name} is not fit for a lock as it is; using {kept[name]}")
    return kept


def from_docker_env(entries: Iterable[str] | None) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in entries or ())
    return fit_to_lock((name, value) for name, equals, value in pairs if equals)


def require_x86_64(platforms: list[str], source: str) -> None:
    if "linux/amd64" not in platforms:
        known = sorted(set(platforms) - {"unknown/unknown"})  # Those are attestations.
        raise SifkitError(
            f"{source} is for {', '.join(known) or 'no platform'}, not for linux/amd64",
            hint="choose a base for x86-64 Linux",
        )
