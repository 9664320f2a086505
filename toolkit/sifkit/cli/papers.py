"""`sifkit inspect`, `verify`, `reproduce`, `diff`, `sbom` and `cite`."""

import enum
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from sifkit.core import progress
from sifkit.core.errors import SifkitError

app = typer.Typer()

Image = Annotated[Path, typer.Argument(metavar="IMAGE", help="An image that sifkit built.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Style(enum.StrEnum):
    TEXT = "text"
    LATEX = "latex"
    BIBTEX = "bibtex"
    CFF = "cff"


def _examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "".join(f"  sifkit {command}\n" for command in commands)


@app.command(
    epilog=_examples(
        "inspect env.sif", "inspect env.sif --sha256 --json", "inspect env.sif --spec > sifkit.yaml"
    )
)
def inspect(
    image: Image,
    as_json: Json = False,
    sha256: Annotated[
        bool, typer.Option("--sha256", help="Also hash the file, which reads all of it.")
    ] = False,
    lock: Annotated[bool, typer.Option("--lock", help="Print only its lock.")] = False,
    spec: Annotated[bool, typer.Option("--spec", help="Print its spec as a sifkit.yaml.")] = False,
) -> None:
    """Show what an image holds. It needs no container runtime."""
    if lock + spec + (as_json or sha256) > 1:
        raise typer.BadParameter("--lock and --spec each go alone")
    from sifkit.imagefile import open_image
    from sifkit.imagefile.index import LOCK_OBJECT
    from sifkit.provenance import summary, text

    with open_image(image) as file:
        if lock or spec:
            content = file.document(LOCK_OBJECT) if lock else summary.spec_text(file.lock).encode()
            sys.stdout.buffer.write(content)
            if paths := summary.local_inputs(file.lock):
                progress.note(f"note: it refers to the author's {', '.join(paths)}")
            return
        facts = summary.summarise(file, with_sha256=sha256)
    print(text.as_json(**vars(facts)) if as_json else "\n".join(text.summary_lines(facts)))


@app.command(epilog=_examples("verify env.sif", 'verify env.sif --expect "$IDENTITY"'))
def verify(
    image: Image,
    expect: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="The identity or file hash that it must have."),
    ] = None,
) -> None:
    """Check every byte of an image against its own index, and print its identity.

    Exits 1, naming the package, if any is damaged. Signatures are for `apptainer verify` to check.
    """
    from sifkit.imagefile import open_image
    from sifkit.provenance.verify import describe, find_faults, require_hash

    with open_image(image) as file:
        if faults := find_faults(file):
            raise describe(file, faults)
        if expect is not None:
            require_hash(file, expect)
        signature = "; `apptainer verify` checks its signature" if file.is_signed else ""
        progress.note(f"{image} is intact{signature}")
        print(file.identity)


@app.command(epilog=_examples("reproduce env.sif", "reproduce env.sif -o rebuilt.sif --json"))
def reproduce(
    image: Image,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="PATH", help="Keep the rebuilt image.")
    ] = None,
    folder: Annotated[
        Path, typer.Option(metavar="DIR", help="Where a base's Dockerfile, definition or SIF is.")
    ] = Path(),
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only the downloads in the cache.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rebuild an image from the lock inside it, trusting no cached segment, and compare.

    Exits 0 if the bytes or at least all files are the same, and 1 if not.
    """
    from sifkit.imagefile import open_image
    from sifkit.provenance import text
    from sifkit.provenance.reproduce import reproduce

    with open_image(image) as file:
        result = reproduce(file, folder=folder, output=output, offline=offline)
    report = text.as_json(**vars(result)) if as_json else "\n".join(text.reproduction_lines(result))
    print(report, flush=True)
    if result.verdict == "different":
        raise SifkitError(f"{image} did not reproduce", hint="the report gives the likely causes")


@app.command(epilog=_examples("diff old.sif new.sif", "diff paper.sif sifkit.mn5.lock --json"))
def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="An image or a lock.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another of either.")],
    as_json: Json = False,
) -> None:
    """Show what changes from A to B: base, packages, files and variables."""
    from sifkit.provenance import text
    from sifkit.provenance.diff import compare

    changes = compare(first, second)
    if as_json:
        print(text.as_json(changes=changes))
    elif changes:
        print("\n".join(text.change_lines(changes)))
    else:
        progress.note("they have the same base, packages, files and variables")


@app.command(epilog=_examples("sbom env.sif > env.cdx.json"))
def sbom(image: Image) -> None:
    """Print an image's bill of materials, as CycloneDX JSON."""
    from sifkit.imagefile import open_image
    from sifkit.imagefile.index import SBOM_OBJECT
    from sifkit.provenance.summary import unseen

    with open_image(image) as file:
        progress.note(f"note: it does not cover {'; '.join(unseen(file))}")
        print(json.dumps(file.json(SBOM_OBJECT), indent=2))


@app.command(
    epilog=_examples(
        'cite env.sif --author "Family, Given" --year 2026 --doi 10.5281/zenodo.1234567',
        "cite env.sif --format cff > CITATION.cff",
    )
)
def cite(
    image: Image,
    style: Annotated[
        Style, typer.Option("--format", help="text and latex: a paragraph, then BibTeX.")
    ] = Style.TEXT,
    authors: Annotated[
        list[str] | None,
        typer.Option("--author", metavar="NAME", help='"Family, Given", or a group. Repeatable.'),
    ] = None,
    title: Annotated[str | None, typer.Option(help="Default: from the image's name.")] = None,
    year: Annotated[int | None, typer.Option(min=1, help="An image holds no date.")] = None,
    url: Annotated[str | None, typer.Option(help="Where readers can download it.")] = None,
    doi: Annotated[str | None, typer.Option(help="Its DOI in an archive.")] = None,
) -> None:
    """Print a methods paragraph and a BibTeX entry for an image, or a CITATION.cff."""
    from sifkit.imagefile import open_image
    from sifkit.provenance.cite import Citation, bare_doi, public_url
    from sifkit.provenance.summary import supplied_by_base

    with open_image(image) as file:
        citation = Citation(
            lock=file.lock,
            identity=file.identity,
            from_base=supplied_by_base(file),
            file_name=image.name,
            title=title or f"Software environment {file.lock.name} ({file.lock.site})",
            authors=[name.strip() for name in authors or () if name.strip()],
            year=year,
            url=url and public_url(url),
            doi=doi and bare_doi(doi),
        )
    if style in (Style.TEXT, Style.LATEX):
        print(citation.paragraph(latex=style == Style.LATEX), end="\n\n")
    print(citation.cff() if style == Style.CFF else citation.bibtex())
