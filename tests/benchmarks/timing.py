import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import run
from tests.support.tools import require

SIFKIT = Path(sys.executable).with_name("sifkit")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    memory: int  # The peak of the largest process.


def cost(*argv, env=None):
    """Run a program under GNU time: a child of this process would inherit its peak memory."""
    os.sync()  # No program should pay for the writes of the one before.
    result = run(require("time"), "--format", "%e %U %S %M", *argv, env=env, timeout=None)
    seconds, user, system, kilobytes = map(float, result.stderr.splitlines()[-1].split())
    return Cost(seconds, user + system, int(kilobytes * 1024))


def medians(commands, rounds, env, before_each=lambda: None):
    """The median seconds of each command. They take turns, so that drift affects all alike."""
    os.sync()  # Writing back an unpacked folder would take a core from the commands.
    samples = [[] for _ in commands]
    for _ in range(rounds + 1):
        for argv, seconds in zip(commands, samples, strict=True):
            before_each()
            start = time.perf_counter()
            subprocess.run(argv, env=env, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in samples]  # The first warms caches.


def cluster_like():
    """A lean environment with Apptainer on PATH, and the arguments of a bare `exec`."""
    apptainer = require("apptainer", "apptainer")
    env = {"HOME": str(Path.home()), "PATH": f"{apptainer.parent}:/usr/bin:/bin"}
    return env, [apptainer, "exec", "--drop-caps", "CAP_SYS_RESOURCE"]
