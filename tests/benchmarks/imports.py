"""What importing costs from an image and from a folder. These use the images of `builds`."""

import re
import shutil
from collections import Counter

from sifkit.progress import human_size
from tests.benchmarks.timing import SIFKIT, cluster_like, cost, medians
from tests.support.commands import run
from tests.support.tools import require

IMPORTS = ["-c", "import torch, sklearn, pandas, transformers"]
READS = ("read", "pread64", "readv", "preadv", "mmap", "splice")


def measure(work):
    yield "Imported from", "Seconds", "Beside the folder", "Lookups and opens", "Reads"
    ours, theirs, tree = work / "llm/env.sif", work / "llm/cotainr.sif", work / "llm/tree"
    shutil.rmtree(tree, ignore_errors=True)
    run(require("unsquashfs", "apptainer"), "-o", 32768, "-d", tree, ours, "opt/env")
    env, kernel = cluster_like()
    fuse = [kernel[0], "exec", "--userns"]
    ways = {
        "A plain folder": ([tree / "opt/env/bin/python", *IMPORTS], tree),
        "sifkit's image, kernel mount": ([*kernel, ours, "python", *IMPORTS], None),
        "sifkit's image, squashfuse": ([*fuse, ours, "python", *IMPORTS], ours),
        "cotainr's image, kernel mount": ([*kernel, theirs, "python", *IMPORTS], None),
        "cotainr's image, squashfuse": ([*fuse, theirs, "python", *IMPORTS], None),
    }
    times = medians([argv for argv, _ in ways.values()], 3, env)
    for (label, (argv, place)), seconds in zip(ways.items(), times, strict=True):
        counts = operations(argv, place, work / "trace", env) if place else ("", "")
        yield label, f"{seconds:.1f}", f"{seconds / times[0]:.2f}x", *counts
    shutil.rmtree(tree)


def operations(argv, place, log, env):
    """The system calls of every process that name `place`, by path or by descriptor."""
    run(require("strace"), "-f", "-y", "-o", log, "-e", "trace=%file,%desc", *argv, env=env)
    with log.open(errors="replace") as lines:
        calls = Counter(
            m[1] in READS
            for line in lines
            if str(place) in line and (m := re.match(r"\d+ +(\w+)\(", line))
        )
    log.unlink()
    return f"{calls[False]:,}", f"{calls[True]:,}"


def compare_packers(work):
    """Repack *llm* from its cached downloads under other settings."""
    yield "Level", "Block", "Build, s", "Size", "Import, s"
    folder, (env, kernel) = work / "llm", cluster_like()
    text = (folder / "environment.local.lock").read_text()
    lock, image = folder / "packer.lock", folder / "packer.sif"
    for level, block in [(1, 128), (3, 128), (6, 128), (3, 32), (3, 512)]:
        settings = f"level = {level}\nblock_size = {block * 1024}"
        lock.write_text(re.sub(r"level = \d+\nblock_size = \d+", settings, text))
        shutil.rmtree(folder / "cache/segments")
        image.unlink(missing_ok=True)
        built = cost(SIFKIT, "build", lock, "-o", image, env={"SIFKIT_CACHE_DIR": folder / "cache"})
        [seconds] = medians([[*kernel, image, "python", *IMPORTS]], 2, env)
        size = human_size(image.stat().st_size)
        yield str(level), f"{block} KiB", f"{built.seconds:.0f}", size, f"{seconds:.1f}"
