"""Run a spec's tests in its finished image."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from sifkit.core import cache, process, progress
from sifkit.core.errors import SifkitError
from sifkit.core.process import CommandError


def run_smoke_tests(image: Path, tests: Sequence[str], *, required: bool) -> bool:
    """Return False if no container can start here and the tests are not `required`."""
    with cache.scratch() as work:
        hpcrun = [sys.executable, "-m", "hpcrun", "--site", "local", str(image.absolute())]
        environment = os.environ | {"APPTAINER_TMPDIR": str(work), "SINGULARITY_TMPDIR": str(work)}
        environment["HPCRUN_UNPACK"] = "0"  # Unpacked, a test could pass with the host's files.
        for test in tests:
            try:
                with progress.task(f"Testing: {test}"):
                    process.run([*hpcrun, "/bin/sh", "-c", test], env=environment, cwd=work)
            except CommandError as failure:
                try:  # Find out whether the test failed or the runtime did.
                    process.run([*hpcrun, "/bin/sh", "-c", ":"], env=environment, cwd=work)
                except CommandError as cannot_start:
                    return _not_run(cannot_start.output, required)
                raise SifkitError(
                    f"the smoke test `{test}` exited with status {failure.status}:\n"
                    + failure.output,
                    hint="correct the spec or the test; no image was written",
                ) from None
    return True


def _not_run(why: str, required: bool) -> bool:
    message = f"the smoke tests were not run, since no container can start here:\n{why}"
    if required:
        raise SifkitError(message, hint="run `sifkit runtime install`")
    progress.warn(message)
    return False
