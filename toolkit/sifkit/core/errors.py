"""The errors that are shown to users as messages, without a traceback."""

import difflib
import re
from collections.abc import Iterable


class SifkitError(Exception):
    """The message says what failed and why. `hint` says what the user can do next."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class FormatError(SifkitError):
    """A file is not valid in its format."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Suggest the known name nearest to `word`, or list them all when none is near."""
    names = sorted(known)
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{near[0]}'?"
    return f"choose from: {', '.join(names)}"


def redact(text: str) -> str:
    """Remove the credentials from every URL in `text`: user, password, token and signature."""
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(https?://[^/\s]+)/t/[^/\s]+", r"\1", text)  # A conda channel's token.
    return re.sub(r"(https?://[^\s?#]+)\?[^\s#'\"`)]*", r"\1", text)
