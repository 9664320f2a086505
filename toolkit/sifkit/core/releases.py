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
