"""Print the tables of docs/performance.md. Every ratio compares two timings from this one run.

python -m tests.benchmarks [SECTION...]    default: all but large-base and packer

The sections `launch` and `read-ahead` need no `builds` if SIFKIT_BENCH_LLM names an *llm* image
that is on the checkout's file system.
"""

import sys
import traceback
from pathlib import Path

from tests.benchmarks import (
    builds,
    compile_cache,
    export,
    imports,
    large_base,
    launch,
    read_ahead,
    scaling,
    startup,
    submissions,
    thin,
    transfer,
    unpack,
)

WORK = Path(__file__).parents[2] / "build/bench"


def transfers(work):
    yield "Measure", "Result"
    yield from transfer.measure(work / "llm/env.sif", work / "llm/more.sif", work)


SECTIONS = {
    "builds": builds.measure,
    "launch": launch.measure,
    "read-ahead": read_ahead.measure,
    "imports": imports.measure,
    "startup": startup.measure,
    "compile-cache": compile_cache.measure,
    "unpack": unpack.measure,
    "export": export.measure,
    "scaling": scaling.measure,
    "transfers": transfers,
    "unchanged-push": transfer.measure_unchanged_push,
    "submissions": submissions.measure,
    "thin": thin.measure,
    "large-base": large_base.measure,
    "packer": imports.compare_packers,
}


def print_table(rows):
    """Returns whether each required figure was met."""
    is_met = True
    for number, row in enumerate(rows):
        rule = f"\n{'|---' * len(row)}|" if number == 0 else ""
        print(f"| {' | '.join(row)} |{rule}", flush=True)
        is_met &= builds.MISSED not in row
    return is_met


faults = []
for name in sys.argv[1:] or [name for name in SECTIONS if name not in ("large-base", "packer")]:
    print(f"\n## {name}\n", flush=True)
    try:
        if not print_table(SECTIONS[name](WORK)):
            faults.append(f"{name} missed a required figure")
    except Exception:  # The other sections still have something to say.
        traceback.print_exc()
        faults.append(f"{name} failed")
sys.exit("\n".join(faults) or 0)
