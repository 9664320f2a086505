"""Run server programs on loopback for as long as a `with` block lasts."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

LOOPBACK = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1]
            for _ in range(count)
        ]


@contextmanager
def daemon(*argv, log, port=None, env=None):
    """Start a program and, given a `port`, wait until it listens there."""
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, argv)), env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while port and not is_listening(port):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
