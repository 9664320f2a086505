"""The retry policy of every transfer: downloads, index pages, registries, buckets and rsync."""

import random
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar

from sifkit.core import progress
from sifkit.net.failures import TransientError

T = TypeVar("T")

ATTEMPTS = 5  # About four seconds of waiting in total, so that a wrong address fails soon.
LONG_ATTEMPTS = 8  # About half a minute, for a long transfer with a server that has answered.
FIRST_WAIT = 0.25  # Seconds. Each later wait is twice as long.
LONGEST_WAIT = 60  # If a server asks for a longer wait, the transfer fails at once.


def retry(
    action: Callable[[], T],
    attempts: int = ATTEMPTS,
    *,
    received: Callable[[], int] = lambda: 0,
    cancelled: threading.Event | None = None,
) -> T:
    """Call `action` until it raises no TransientError, and tell the user about each wait.

    `received` says how many bytes have arrived so far. When it grows, the count of failed attempts
    starts again. Setting `cancelled` ends the wait and the retries.
    """
    failures, most_received = 0, received()
    while True:
        try:
            return action()
        except TransientError as error:
            if received() > most_received:
                failures, most_received = 0, received()
            failures += 1
            if error.retry_after > LONGEST_WAIT and not error.given_up:
                raise _wait_is_too_long(error) from None
            if error.given_up or failures >= attempts or (cancelled and cancelled.is_set()):
                error.given_up = True
                raise
            backoff = FIRST_WAIT * 2 ** (failures - 1) * random.uniform(0.5, 1.5)
            seconds = max(backoff, error.retry_after)
            progress.note(f"Trying again in {seconds:.1f} s: {error}")
            with progress.reporting(lambda: "Still waiting to try again"):
                if (cancelled or threading.Event()).wait(seconds):
                    raise


def _wait_is_too_long(error: TransientError) -> TransientError:
    when = datetime.now() + timedelta(seconds=error.retry_after)
    return TransientError(
        f"{error}, and asks sifkit to wait {error.retry_after:.0f} seconds",
        hint=f"try again after {when:%Y-%m-%d %H:%M:%S}",
        status=error.status,
        given_up=True,
    )
