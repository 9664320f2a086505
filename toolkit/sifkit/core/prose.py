"""Helpers for the text of messages."""

from collections.abc import Sequence


def join(words: Sequence[str], most: int = 100) -> str:
    """A list in prose: "a, b and c", or "a, b and 5 more" when there are more than `most`."""
    shown = [*words[: most - 1], f"{len(words) - most + 1} more"] if len(words) > most else words
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)
