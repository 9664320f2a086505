"""Call asynchronous libraries from ordinary code."""

import asyncio
import atexit
import sys
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_coroutine(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Like `asyncio.run`, but in a new thread, so that it also works in Jupyter's event loop."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(coroutine)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # After Ctrl-C, do not wait for the result.


@atexit.register
def _wait_for_library_threads() -> None:
    """A thread of rattler may still be reporting its result. If Python ends now, it aborts."""
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        if sys._current_frames().keys() <= {thread.ident for thread in threading.enumerate()}:
            return
        time.sleep(0.001)
