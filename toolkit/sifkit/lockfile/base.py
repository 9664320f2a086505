"""What a lock says about a base."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from sifkit.core.model import Model, Sha256
from sifkit.spec.model import check_variable_name

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
BaseKind = Literal["image", "sif", "dockerfile", "definition"]


class Layer(Model):
    digest: Digest
    size: int = Field(ge=0)


class BasePin(Model):
    kind: BaseKind
    source: str  # The image's name, or a path relative to the spec's folder.
    digest: Digest  # Of the x86-64 manifest, of the engine's image, or of the SIF.
    reproducible: bool
    inputs: Sha256 | None = None  # Hash of the Dockerfile or definition file and what it copies.
    layers: tuple[Layer, ...] = ()  # Lowest first. A SIF counts as one layer.
    variables: Mapping[Annotated[str, AfterValidator(check_variable_name)], str] = {}
