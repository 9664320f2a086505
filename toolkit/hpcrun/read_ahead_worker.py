"""Read ahead at two levels, and learn from this run what the next one should read.

`ImageReader` fetches compressed data from the file system that holds the image. `LibraryReader`
makes the kernel decompress libraries on another core. Each works without the other.
"""

import os
import threading
import time

from hpcrun.launch import Launch
from hpcrun.read_ahead_history import History
from hpcrun.read_ahead_image import ImageReader
from hpcrun.read_ahead_libraries import LibraryReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


FETCH_THREADS = 4
# In seconds. The start-up is over when the command has used nothing new for QUIET_TIME.
QUIET_TIME, MAX_TIME, SAVE_INTERVAL, WATCH_INTERVAL = 15, 180, 1, 0.1
WATCH_SHARE = 0.1  # The largest share of its time that a thread may spend on watching.


def run(launch: Launch, runtime_pid: int) -> None:
    history = History(launch)
    image = ImageReader(launch.image_path, launch.image.index, history.image)
    libraries = LibraryReader(runtime_pid, history.libraries)
    for _ in range(FETCH_THREADS):
        in_thread(image.fetch_forever)
    if len(os.sched_getaffinity(0)) > 1:  # With one core, it would only take the command's time.
        in_thread(libraries.decompress)
    in_thread(_repeat, image.watch)
    in_thread(_repeat, libraries.watch)

    started = last_change = time.monotonic()
    count = 0
    while time.monotonic() < min(last_change + QUIET_TIME, started + MAX_TIME):
        # Save along the way: when the command ends, this process ends at once.
        time.sleep(SAVE_INTERVAL)
        if count != history.count():
            count, last_change = history.count(), time.monotonic()
            if launch.get("RANK") in ("", "0"):  # One writer is enough for a job of many nodes.
                history.save()


def in_thread(function: "Callable[..., None]", *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _repeat(watch: "Callable[[], None]") -> None:
    while True:
        started = time.monotonic()
        watch()
        time.sleep(max(WATCH_INTERVAL, (time.monotonic() - started) / WATCH_SHARE))
