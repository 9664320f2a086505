"""Start-up on a slow shared file system. This uses the *llm* image of `builds`."""

import shutil
import time

from sifkit.core.progress import human_size
from tests.benchmarks.imports import IMPORTS
from tests.benchmarks.slow_mount import slow_mount
from tests.benchmarks.timing import SIFKIT, cluster_like
from tests.support.commands import run
from tests.support.tools import require

DELAYS = {"0.5 ms": 0.0005, "2 ms": 0.002}


def measure(work):
    yield "Delay", "Imported from", "Seconds", "Beside the folder", "Requests", "Data read"
    source, view, cache = work / "llm", work / "slow", work / "read-ahead"
    tree = source / "tree"
    if not tree.exists():
        unsquashfs = require("unsquashfs", "apptainer")
        run(unsquashfs, "-o", 32768, "-d", tree, source / "env.sif", "opt/env")
    run(SIFKIT, "launcher", "-o", work / "hpcrun")
    image = [work / "hpcrun", view / "env.sif", "python"]
    ways = {
        "A plain folder": [view / "tree/opt/env/bin/python"],
        "The image, no read-ahead": ["HPCRUN_READ_AHEAD=0", *image],
        "The image, first run": image,
        "The image, later run": image,
    }
    env = {**cluster_like()[0], "XDG_CACHE_HOME": cache}
    for command in list(ways.values())[:2]:  # The disk behind the view should not be measured.
        time_imports(command, env, source, view, 0)
    for delay_label, delay in DELAYS.items():
        shutil.rmtree(cache, ignore_errors=True)
        times = []
        for label, command in ways.items():
            seconds, requests = time_imports(command, env, source, view, delay)
            times.append(seconds)
            yield (
                delay_label, label, f"{seconds:.1f}", f"{times[0] / seconds:.1f}x faster",
                f"{len(requests):,}", human_size(sum(requests)),
            )  # fmt: skip
    shutil.rmtree(tree)


def time_imports(command, env, source, view, delay):
    """Return the seconds and the requests of one run on a new mount."""
    variables = [f"{name}={value}" for name, value in env.items()]
    with slow_mount(source, view, delay) as mounted:
        start = time.perf_counter()
        run("env", "-i", *variables, *command, *IMPORTS)
        return time.perf_counter() - start, mounted.requests
