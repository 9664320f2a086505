"""`sifkit check`."""

from typing import Annotated

import typer

import sifkit
from sifkit.cli.common import Image, Json, examples
from sifkit.core import progress
from sifkit.core.errors import SifkitError

app = typer.Typer()

EXAMPLES = examples(
    "sifkit check llm-mn5.sif",
    "sifkit check llm-mn5.sif --site nef",
    "sifkit check llm-mn5.sif --site my-cluster.yaml --json",
)


@app.command(epilog=EXAMPLES)
def check(
    image: Image,
    site: Annotated[
        str | None,
        typer.Option(
            metavar="SITE", help="A site's name or recipe file. Default: the image's site."
        ),
    ] = None,
    as_json: Json = False,
    allow_unfit: Annotated[
        bool, typer.Option("--allow-unfit", help="Exit 0 even if a package cannot run.")
    ] = False,
) -> None:
    """Check whether an image will run on a site's GPUs.

    The check needs no GPU. It exits 1 if a package can run on none of the site's GPUs. It only
    warns if a package fits in part, or if a shared library is missing.
    """
    from sifkit.cli.check_text import print_report

    report = sifkit.check(image, site=site)
    if as_json:
        print(report.model_dump_json(indent=2), flush=True)
    else:
        print_report(report)
    for warning in report.warnings + (report.errors if allow_unfit else ()):
        progress.warn(warning)
    if report.errors and not allow_unfit:
        raise SifkitError("\nerror: ".join(report.errors), hint="--allow-unfit accepts this")
