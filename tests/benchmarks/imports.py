"""What importing costs from an image and from a folder. These use the images of `builds`."""

import re
import shutil
import subprocess
import time
from collections import Counter

from sifkit.core.progress import human_size
from tests.benchmarks.timing import SIFKIT, cluster_like, cost, medians
from tests.support.commands import run
from tests.support.tools import require

IMPORTS = ["-c", "import torch, sklearn, pandas, transformers"]
READS = ("read", "pread64", "readv", "preadv", "mmap", "splice")


def measure(work):
    yield "Imported from", "Seconds", "Beside the folder", "Lookups and opens", "Reads"
    ours, theirs, tree = work / "llm/env.sif", work / "llm/cotainr.sif", work / "llm/tree"
    if not tree.exists():
        run(require("unsquashfs", "apptainer"), "-o", 32768, "-d", tree, ours, "opt/env")
    env, kernel = cluster_like()
    fuse, log = [kernel[0], "exec", "--userns"], work / "trace"
    trace = [require("strace"), "-f", "-y", "-o", log, "-e", "trace=%file,%desc"]
    plain = [tree / "opt/env/bin/python", *IMPORTS]
    run(*trace, *plain, env=env)
    from_folder = operations(log, tree)
    import_through(trace, ours, work / "mount", env)
    ways = {
        "A plain folder": (plain, from_folder),
        "sifkit's image, kernel mount": ([*kernel, ours, "python", *IMPORTS], ("", "")),
        "sifkit's image, squashfuse": ([*fuse, ours, "python", *IMPORTS], operations(log, ours)),
        "cotainr's image, kernel mount": ([*kernel, theirs, "python", *IMPORTS], ("", "")),
        "cotainr's image, squashfuse": ([*fuse, theirs, "python", *IMPORTS], ("", "")),
    }
    times = medians([argv for argv, _ in ways.values()], 3, env)
    for (label, (_, counts)), seconds in zip(ways.items(), times, strict=True):
        yield label, f"{seconds:.1f}", f"{seconds / times[0]:.2f}x", *counts
    shutil.rmtree(tree)


def import_through(trace, image, mount, env):
    """Trace squashfuse alone: one strace for it and its client would wait for itself."""
    mount.mkdir(exist_ok=True)
    serve = [require("squashfuse_ll", "apptainer"), "-f", "-o", "offset=32768", image, mount]
    with subprocess.Popen([*trace, *serve]) as server:
        while not mount.is_mount():
            assert server.poll() is None
            time.sleep(0.1)
        try:
            run(mount / "opt/env/bin/python", *IMPORTS, env=env)
        finally:
            run("umount", "--lazy", mount)


def operations(log, place):
    """The system calls that name `place`, by path or by descriptor: the others, and the reads."""
    with log.open(errors="replace") as lines:
        calls = [re.match(r"\d+ +(\w+)\(", line) for line in lines if str(place) in line]
    reads = Counter(call[1] in READS for call in calls if call)
    return f"{reads[False]:,}", f"{reads[True]:,}"


def compare_packers(work):
    """Repack *science* from its cached downloads under other settings."""
    yield "Level", "Block", "Build, s", "Size", "Import, s"
    folder, (env, kernel) = work / "science", cluster_like()
    text = (folder / "environment.local.lock").read_text()
    lock, image = folder / "packer.lock", folder / "packer.sif"
    for level, block in [(1, 128), (3, 128), (6, 128), (3, 32), (3, 512)]:
        settings = f"level = {level}\nblock_size = {block * 1024}"
        lock.write_text(re.sub(r"level = \d+\nblock_size = \d+", settings, text))
        shutil.rmtree(folder / "cache/segments")
        image.unlink(missing_ok=True)
        built = cost(SIFKIT, "build", lock, "-o", image, env={"SIFKIT_CACHE_DIR": folder / "cache"})
        [seconds] = medians([[*kernel, image, "python", "-c", "import sklearn, pandas"]], 3, env)
        size = human_size(image.stat().st_size)
        yield str(level), f"{block} KiB", f"{built.seconds:.1f}", size, f"{seconds:.2f}"
