"""Running without a runtime, beside unsquashfs and a plain folder. Uses the image of `builds`."""

import shutil
import tempfile
from pathlib import Path

from sifkit.core.files import sha256_file
from sifkit.core.progress import human_size
from sifkit.formats.sif import FIRST_PARTITION_OFFSET
from tests.benchmarks.builds import judge, within
from tests.benchmarks.imports import IMPORTS, write_launcher
from tests.benchmarks.timing import cluster_like, cost, medians
from tests.support.commands import run
from tests.support.tools import require

SECONDS = "{:.1f} s".format


def measure(work):
    yield "Measure", "hpcrun", "Beside", "Result", "Must", "Aim", "Met"
    image, (env, _) = work / "llm/env.sif", cluster_like()
    hpcrun = [write_launcher(work), "--unpack", image]
    unsquashfs = [require("unsquashfs", "apptainer"), "-o", FIRST_PARTITION_OFFSET]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # The path of a copy must be short.
        env["HPCRUN_UNPACK_DIR"], tree = folder, Path(folder, "tree")
        sha256_file(image)  # Both programs find the image in memory.
        theirs = cost(*unsquashfs, "-no-progress", "-d", tree, image)
        shutil.rmtree(tree)  # So both also find the same free space and memory.
        sha256_file(image)
        ours = cost(*hpcrun, "true", env=env)
        yield within("Unpacking *llm*", ours.seconds, theirs.seconds, "unsquashfs", 1.5, 1, SECONDS)
        verdict = judge(ours.memory < 3e8, aim=False)
        yield "Peak memory", human_size(ours.memory), "", "", "300 MB", "", verdict

        root = run(*hpcrun, "printenv", "HPCRUN_ROOT", env=env).stdout.strip()
        imports = IMPORTS["llm"]
        commands = [[*hpcrun, "python", *imports], [f"{root}/opt/env/bin/python", *imports]]
        times = medians(commands, 15, env)
        yield within("Imports at a later start", *times, "the same folder", 1.1, 1, SECONDS)
