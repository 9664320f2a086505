"""Compare versions by their numbers."""

import re
from functools import cache

Release = tuple[int, ...]


@cache
def release(text: str) -> Release:
    """The leading numbers of a version: (6, 4, 43484) for "6.4.43484-123eb", () for no number."""
    match = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def major_minor(version: str) -> str:
    """The first two numbers of a version: "3.12" for "3.12.7"."""
    return ".".join(map(str, release(version)[:2]))


def driver_mistake(text: str) -> str | None:
    """Why `text` is not the version of an NVIDIA driver. People often give CUDA's version."""
    if release(text) >= (100,):
        return None
    return (
        f"'{text}' is not a driver version; write the one that nvidia-smi shows as "
        "'Driver Version' (not 'CUDA Version'), such as 570.86"
    )
