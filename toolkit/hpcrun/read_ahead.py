"""Start a background process that reads the parts of the image that the command will need.

That process only makes the command faster. It shares nothing with the command, and it ignores all
of its own errors. Its work is in `read_ahead_worker`, which a short command never loads.
"""

import os
import time

from hpcrun import host
from hpcrun.launch import Launch
from hpcrun.runtime import Runtime

START_DELAY = 0.3  # Seconds. A command that ends sooner has nothing to gain.
CHECK_INTERVAL = 0.02


def start(launch: Launch, runtime: Runtime) -> None:
    """Call this just before the runtime replaces this process."""
    if runtime.mount_method() == "extract":  # The runtime reads the whole image anyway.
        return
    runtime_pid = os.getpid()
    try:
        child = os.fork()
        if child:
            os.waitpid(child, 0)
            return
    except OSError:
        return
    try:
        _close_everything()
        if os.fork() == 0:  # After a second fork, the runtime has no child that it did not start.
            _work_until_exit(launch, runtime_pid)
    finally:
        os._exit(0)


def _close_everything() -> None:
    """Let go of the command's pipes, locks, terminal and working folder."""
    os.chdir("/")
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        os.closerange(descriptor, descriptor + 1)  # Unlike `close`, this ignores errors.
    for _ in ("stdin", "stdout", "stderr"):
        os.open(os.devnull, os.O_RDWR)


def _work_until_exit(launch: Launch, runtime_pid: int) -> None:
    """Work in other threads, so that a slow read cannot keep this one from ending the process."""
    deadline = time.monotonic() + START_DELAY
    while time.monotonic() < deadline:
        if not _is_running(runtime_pid):
            return
        time.sleep(CHECK_INTERVAL)
    from hpcrun import read_ahead_worker

    worker = read_ahead_worker.in_thread(read_ahead_worker.run, launch, runtime_pid)
    while worker.is_alive() and _is_running(runtime_pid):
        worker.join(CHECK_INTERVAL)


def _is_running(pid: int) -> bool:
    """When the runtime calls exec from a second thread, it briefly seems to have ended."""
    if _has_a_live_thread(pid):
        return True
    time.sleep(CHECK_INTERVAL)
    return _has_a_live_thread(pid)


def _has_a_live_thread(pid: int) -> bool:
    state = host.read(f"/proc/{pid}/stat").rpartition(") ")[2][:1]  # Of the first thread.
    return state not in ("", "Z", "X") or len(host.list_folder(f"/proc/{pid}/task")) > 1
