"""Ask other programs. A plain launch never does."""

import re
import subprocess
from typing import Mapping, Optional, Sequence, Tuple

# A login shell defines `module` where the user's shell did not export it.
MODULE_PROBE = """
module load "$1" >/dev/null 2>&1 || exit
shift
for name; do echo; command -v "$name" && break; done
"""


def ask(
    argv: Sequence[str], env: Optional[Mapping[str, str]] = None, timeout: Optional[int] = 20
) -> Tuple[int, str]:
    """A program's exit status, and its output: on failure, with what it said on standard error."""
    try:
        result = subprocess.run(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,  # Ours belongs to the user's command.
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 127, str(error)
    output = result.stdout + (result.stderr if result.returncode else b"")
    return result.returncode, output.decode(errors="replace").strip()


def answer(argv: Sequence[str]) -> str:
    """What a program prints, or nothing if it is absent or fails."""
    status, output = ask(argv)
    return "" if status else output


def runs_sif(version: str) -> bool:
    """Whether a runtime that gives this `--version` knows SIF. Singularity 2 prints a number."""
    return bool(version) and not re.match(r"2\.\d", version)


def from_modules(modules: Sequence[str], names: Sequence[str]) -> Optional[str]:
    """The path of the runtime that one of these environment modules provides."""
    for module in modules:
        for flags in ("-c", "-lc"):
            output = answer(["bash", flags, MODULE_PROBE, "hpcrun", module, *names])
            program = output.rpartition("\n")[2]
            if program.startswith("/") and runs_sif(answer([program, "--version"])):
                return program
    return None
