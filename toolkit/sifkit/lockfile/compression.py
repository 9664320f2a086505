"""How an image's files are compressed."""

from typing import Literal

from pydantic import Field

from sifkit.core.model import Model


class CompressionSettings(Model):
    """The settings that decide the compressed bytes."""

    level: int = Field(ge=1, le=12)
    block_size: Literal[4096, 8192, 16384, 32768, 65536, 131072, 262144, 524288, 1048576]


# docs/performance.md explains these values.
DEFAULT_COMPRESSION = CompressionSettings(level=3, block_size=131072)
