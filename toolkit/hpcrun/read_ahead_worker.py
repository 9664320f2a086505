"""Read ahead at two levels, and learn from this run what the next one should read.

`ImageReader` fetches compressed data from the file system that holds the image. `LibraryReader`
has libraries and modules decompressed on other cores. Each works without the other.
"""

import os
import sys
import threading
import time

from hpcrun.background import CHECK_INTERVAL, in_container
from hpcrun.launch import Launch
from hpcrun.read_ahead_history import History, Parts
from hpcrun.read_ahead_image import ImageReader
from hpcrun.read_ahead_libraries import LibraryReader
from hpcrun.read_ahead_modules import ModuleWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


FETCH_THREADS = MAX_DECOMPRESS_THREADS = 4
# In seconds. The start-up is over when the command has used nothing new for QUIET_TIME.
QUIET_TIME, MAX_TIME, SAVE_INTERVAL, WATCH_INTERVAL = 15, 180, 0.5, 0.1
WATCH_SHARE = 0.1  # The largest share of its time that a thread may spend on watching.


def run(launch: Launch, runtime_pid: int) -> None:
    sys.setswitchinterval(0.0005)  # After each read, a thread waits this long for a busy one.
    history = History(launch)
    image = ImageReader(launch.image_path, launch.image.index, history.image)
    for _ in range(FETCH_THREADS):
        in_thread(image.fetch_forever)
    in_thread(_repeat, image.watch)
    in_thread(_work_in_container, runtime_pid, history.libraries)

    started = last_change = time.monotonic()
    count = 0
    while time.monotonic() < min(last_change + QUIET_TIME, started + MAX_TIME):
        # Save along the way: when the command ends, this process ends at once.
        time.sleep(SAVE_INTERVAL)
        if count != history.count():
            count, last_change = history.count(), time.monotonic()
            if launch.get("RANK") in ("", "0"):  # One writer is enough for a job of many nodes.
                history.save()


def _work_in_container(runtime_pid: int, used: Parts) -> None:
    libraries, root = LibraryReader(runtime_pid, used), _container_root(runtime_pid)
    spare_cores = min(len(os.sched_getaffinity(0)) - 1, MAX_DECOMPRESS_THREADS)
    for _ in range(spare_cores):
        in_thread(libraries.decompress_forever, root)
    in_thread(ModuleWatcher(root, used, libraries.to_read).watch_forever)
    if spare_cores:  # Watching would slow the reading down, and the mappings will still be there.
        libraries.to_read.join()
    _repeat(libraries.watch)


def _container_root(runtime_pid: int) -> str:
    """Wait until the command runs. Unlike an open folder, this path does not keep the mount."""
    while True:
        for pid in in_container(runtime_pid):
            return f"/proc/{pid}/root"
        time.sleep(CHECK_INTERVAL)


def in_thread(function: "Callable[..., None]", *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _repeat(watch: "Callable[[], None]") -> None:
    while True:
        started = time.monotonic()
        watch()
        time.sleep(max(WATCH_INTERVAL, (time.monotonic() - started) / WATCH_SHARE))
