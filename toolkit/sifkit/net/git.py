"""git has no timeout and no retries of its own, whether sifkit runs it or uv does."""

import re
from collections.abc import Callable
from typing import TypeVar

from sifkit.core.process import CommandError
from sifkit.net.failures import TransientError
from sifkit.net.retry import retry
from sifkit.net.settings import TIMEOUT

T = TypeVar("T")

GIT_TIMEOUT = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(TIMEOUT[1])}
PASSING_FAULT = re.compile(
    r"(?:fatal: |RPC failed; ).*(?:Operation too slow|early EOF|Connection reset|Empty reply"
    r"|transfer closed|unexpected disconnect|returned error: (?:408|429|50[0234])).*"
)


def retry_git(command: Callable[[], T]) -> T:
    """Run a command again while git fails in a way that may pass. Raises its last CommandError."""

    def attempt() -> T:
        try:
            return command()
        except CommandError as error:
            if fault := PASSING_FAULT.search(error.output):
                raise TransientError(f"git says: {fault[0]}") from error
            raise

    try:
        return retry(attempt)
    except TransientError as error:
        raise error.__cause__ or error from None
