"""The errors that are shown to users as messages, without a traceback."""

import difflib
import re
from collections.abc import Iterable

QUERY = re.compile(r"(https?://[^\s?#]+)\?([^\s#'\"`)]*)")
# A credential can have any name, so a parameter is kept only if it is known to be harmless.
HARMLESS_PARAMETER = re.compile(
    r"(?i)(raw|download|dl|inline|export|format|file|filename|name|path|at|ref|ref_type|rev|revision"
    r"|branch|tag|sha|job|v|version|versionid|api-version)(=.*)?"
)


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
    """Make `text` safe to show: remove the login and the whole query string of every URL."""
    return QUERY.sub(r"\1", _without_logins(text))


def without_credentials(text: str) -> str:
    """Make `text` safe to store: like `redact`, but keep the parameters that only select a file."""

    def clean(match: re.Match[str]) -> str:
        kept = [part for part in match[2].split("&") if HARMLESS_PARAMETER.fullmatch(part)]
        return f"{match[1]}?{'&'.join(kept)}" if kept else match[1]

    return QUERY.sub(clean, _without_logins(text))


def _without_logins(text: str) -> str:
    text = re.sub(r"(https?://)[^/\s]*@", r"\1", text)
    return re.sub(r"(https?://[^/\s]+)/t/[^/\s]+", r"\1", text)  # A conda channel's token.
