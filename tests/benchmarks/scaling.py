"""How a build grows with the number of small files."""

import shutil

from sifkit.core.progress import human_size
from tests.benchmarks.timing import SIFKIT, cost
from tests.support.commands import run

PER_FOLDER = 1000


def measure(work):
    yield "Files added", "Seconds", "CPU seconds", "Peak memory", "Per file added"
    folder = work / "scaling"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "data").mkdir(parents=True)
    (folder / "sifkit.yaml").write_text("files: {data: /data}\n")
    build = (SIFKIT, "build", folder / "sifkit.yaml", "-o", folder / "env.sif")
    env = {"SIFKIT_CACHE_DIR": folder / "cache"}
    cost(*build, env=env)  # Python and the base are not what is measured.
    (folder / "env.sif").unlink()
    none, made = cost(*build, env=env), 0
    yield "0", f"{none.seconds:.1f}", f"{none.cpu_seconds:.1f}", human_size(none.memory), ""
    for count in (100_000, 1_000_000):
        for number in range(made, made := count):
            if number % PER_FOLDER == 0:
                (parent := folder / f"data/{number}").mkdir()
            (parent / f"file-{number}.txt").write_text(f"The content of file {number}.\n" * 8)
        run("tar", "-cf", "/dev/zero", folder / "data")  # Both sizes start with a warm disk cache.
        built = cost(*build, env=env)
        each = (built.seconds - none.seconds) / count, (built.memory - none.memory) / count
        summary = f"{each[0] * 1e6:.0f} µs, {each[1]:.0f} bytes"
        yield (
            f"{count:,}",
            f"{built.seconds:.1f}",
            f"{built.cpu_seconds:.1f}",
            human_size(built.memory),
            summary,
        )
    shutil.rmtree(folder)
