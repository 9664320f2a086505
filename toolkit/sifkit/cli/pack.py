"""`sifkit pack`."""

from pathlib import Path
from typing import Annotated

import typer

from sifkit.core import progress

app = typer.Typer()

EXAMPLES = """\b
Examples:
  sifkit pack images/ -o images.sqfs
  hpcrun --data images.sqfs:/data env.sif python train.py --data /data
"""


@app.command(epilog=EXAMPLES)
def pack(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A data set's folder.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The result.")],
) -> None:
    """Bundle a data set into one squashfs file, for `hpcrun --data`.

    Everything in it is readable by whoever can read the file, and has one fixed date.
    """
    from sifkit.building.dataset import pack_folder

    count = pack_folder(folder, output)
    progress.note(f"{count:,} files became one of {progress.human_size(output.stat().st_size)}")
    print(output)
