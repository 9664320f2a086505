"""The entry point, and the one place that turns a failure into a message and an exit code."""

import errno
import signal
import sys
from typing import Annotated, NoReturn

import typer

from sifkit.cli import build, cache, check, jobs, pack, papers, sites, store
from sifkit.core import progress
from sifkit.core.errors import SifkitError
from sifkit.core.version import VERSION

EXAMPLES = """\b
Examples:
  sifkit build environment.yml --site lumi -o env.sif
  sifkit push env.sif lumio://465000001/images/train:v1
  sifkit job env.sif --site lumi --gpus-per-node 8 -- python train.py
"""

app = typer.Typer(
    help="Turn a Python environment file into one reproducible SIF image per HPC site.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=EXAMPLES,
)
for group in (build, check, sites, jobs, pack, store, papers, cache):
    app.add_typer(group.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"sifkit {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    try:
        app(prog_name="sifkit")
    except SifkitError as error:
        _fail(str(error), error.hint)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        _fail(
            f"{error.filename}: {error.strerror}" if error.filename else str(error),
            "free some space, or set SIFKIT_CACHE_DIR and -o to a larger disk" if full else None,
        )


def _fail(message: str, hint: str | None) -> NoReturn:
    progress.note(f"error: {message}")
    if hint:
        progress.note(f"hint: {hint}")
    sys.exit(1)
