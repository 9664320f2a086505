"""What to tell the user when a server cannot be reached, or says no."""

from sifkit.core.errors import SifkitError, redact

CA_HINT = "if your network has its own certificate authority, name it in SSL_CERT_FILE"
LOGIN_HINT = "give that host's credentials in ~/.netrc, or in your pip, uv or conda settings"
NETWORK_HINT = "check the network connection and any proxy settings, then try again"


class NotFoundError(SifkitError):
    """The server no longer has a file."""


def unreachable(url: str, error: Exception) -> SifkitError:
    """Word a failed request by its root cause, not by the layers that wrap it."""
    import ssl

    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    hint = CA_HINT if isinstance(cause, ssl.SSLError) else NETWORK_HINT
    return SifkitError(f"cannot reach {redact(url)}: {redact(str(cause))}", hint=hint)


def refusal(name: str, url: str, status: int) -> SifkitError:
    message = f"cannot download {name}: {redact(url)} answers with HTTP {status}"
    if status in (404, 410):
        return NotFoundError(
            message, hint="it is gone upstream; use a mirror, or lock with --upgrade"
        )
    return SifkitError(message, hint=LOGIN_HINT if status in (401, 403) else "try again later")


def hint_for(complaint: str) -> str:
    """The next step, given what uv, rattler or git said about a failed request."""
    if "certificate" in complaint.lower():
        return CA_HINT
    signs = (
        "401 Unauthorized",
        "403 Forbidden",
        "could not read Username",
        "Authentication failed",
    )
    return LOGIN_HINT if any(sign in complaint for sign in signs) else NETWORK_HINT
