"""`sifkit check`."""

from pathlib import Path
from typing import Annotated

import typer

from sifkit.core import progress
from sifkit.core.errors import SifkitError

app = typer.Typer()

EXAMPLES = """\b
Examples:
  sifkit check llm-mn5.sif
  sifkit check llm-mn5.sif --site nef
  sifkit check llm-mn5.sif --site my-cluster.yaml --json
"""


@app.command(epilog=EXAMPLES)
def check(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image that sifkit built.")],
    site: Annotated[
        str | None,
        typer.Option(metavar="S", help="A site's name or recipe file. Default: the image's own."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    allow_unfit: Annotated[
        bool, typer.Option("--allow-unfit", help="Exit 0 even if a package cannot run.")
    ] = False,
) -> None:
    """Tell whether an image will run on a site's GPUs, without needing one.

    Exits 1 if a package can run on none of them. A partial fit and a missing shared library are
    warnings.
    """
    from sifkit.checking import check_image
    from sifkit.imagefile import open_image
    from sifkit.sites import load_site, site_names

    with open_image(image) as file:
        if not site and file.index.site not in site_names():
            raise SifkitError(
                f"{image} was built for '{file.index.site}', a site that sifkit does not ship",
                hint="name its recipe file with --site",
            )
        recipe = load_site(site or file.index.site)
        report = check_image(file, recipe.gpus, recipe.name)

    print(report.as_json() if as_json else report.as_text(), flush=True)
    for warning in report.warnings + (report.errors if allow_unfit else ()):
        progress.warn(warning)
    if report.errors and not allow_unfit:
        raise SifkitError("\nerror: ".join(report.errors), hint="--allow-unfit accepts this")
