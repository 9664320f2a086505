"""`sifkit push`, `pull`, `ls` and `clean`."""

import json
import re
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from sifkit.core import progress

app = typer.Typer()

PUSH_EXAMPLES = """\b
Examples:
  sifkit push env.sif lumio://465000001/images/train:v2
  sifkit push env.sif s3://images/train:v2 --link 7d
  sifkit push env.sif me@transfer1.bsc.es:/gpfs/projects/ehpc01/
"""
PULL_EXAMPLES = """\b
Examples:
  sifkit pull lumio://465000001/images/train:v2
  sifkit pull s3://images/train:v2 --site mn5 -o train.sif
  sifkit pull https://465000001.lumidata.eu/images/train:v2
"""
LS_EXAMPLES = """\b
Examples:
  sifkit ls lumio://465000001/images
  sifkit ls s3://images/train:v2 --json
"""
CLEAN_EXAMPLES = """\b
Examples:
  sifkit clean lumio://465000001/images
  sifkit clean s3://images/train --older-than 10m --dry-run
"""
UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _duration(text: str) -> timedelta:
    if not (match := re.fullmatch("([0-9]{1,6})([smhd])", text)):
        raise typer.BadParameter("write a number and a unit, such as 30m, 12h or 7d")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


def _link_duration(text: str) -> timedelta:
    if not timedelta() < (duration := _duration(text)) <= timedelta(days=7):
        raise typer.BadParameter("S3 allows links from 1s to 7d")
    return duration


def _sha256(text: str) -> str:
    if not (match := re.fullmatch("(?:sha256:)?([0-9a-f]{64})", text.lower())):
        raise typer.BadParameter("a SHA-256 has 64 hexadecimal digits")
    return match[1]


Jobs = Annotated[int, typer.Option(min=1, max=32, metavar="N", help="Connections to use at once.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Location = Annotated[
    str, typer.Argument(metavar="DEST", help="A bucket, or a folder or name within one.")
]


@app.command(epilog=PUSH_EXAMPLES)
def push(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="Any SIF file.")],
    destination: Annotated[
        str,
        typer.Argument(
            metavar="DEST",
            help="lumio://PROJECT/BUCKET/NAME:TAG, s3://BUCKET/NAME:TAG or USER@HOST:PATH.",
        ),
    ],
    public: Annotated[bool, typer.Option("--public", help="Let anyone read it.")] = False,
    link: Annotated[
        timedelta | None,
        typer.Option(
            parser=_link_duration, metavar="TIME", help="Print links that last this long, up to 7d."
        ),
    ] = None,
    site: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Tag it for this site, not the one it was built for."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the stored copy, if that is damaged.")
    ] = False,
    jobs: Jobs = 8,
    ssh: Annotated[
        str, typer.Option(envvar="RSYNC_RSH", metavar="COMMAND", help="How to reach a host.")
    ] = "ssh",
    as_json: AsJson = False,
) -> None:
    """Publish an image, sending only what the other side lacks.

    Prints the commands that fetch it. Run it again to resume.
    """
    from sifkit.store import push as stores
    from sifkit.store import ssh as hosts
    from sifkit.store.receipt import Receipt

    result: Receipt | hosts.Delivery
    if "://" in destination:
        seconds = int(link.total_seconds()) if link else None
        result = stores.push(
            image, destination, site=site, public=public, link_seconds=seconds, force=force,
            jobs=jobs,
        )  # fmt: skip
    elif public or link or site:
        raise typer.BadParameter("--public, --link and --site are for lumio:// and s3:// only")
    else:
        result = hosts.push(image, destination, ssh)
    print(json.dumps(result.dump(), indent=2) if as_json else result)


@app.command(epilog=PULL_EXAMPLES)
def pull(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="An address with :TAG or @sha256:HASH, or an HTTPS link."
        ),
    ],
    site: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Take this site's image.  [default: this machine's]"),
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A file or folder.  [default: NAME-TAG.sif]"
        ),
    ] = "",
    sha256: Annotated[
        str | None, typer.Option(parser=_sha256, metavar="HASH", help="The hash it must have.")
    ] = None,
    jobs: Jobs = 8,
) -> None:
    """Fetch an image, reusing what the images beside it hold.

    Prints its path once its hash is checked. Run it again to resume.
    """
    from sifkit.store.pull import pull

    if output.endswith("/"):
        Path(output).mkdir(parents=True, exist_ok=True)
    print(pull(source, Path(output), site=site, sha256=sha256, jobs=jobs))


@app.command("ls", epilog=LS_EXAMPLES)
def list_images(location: Location, as_json: AsJson = False) -> None:
    """List the names, tags, sites and sizes in a store."""
    from sifkit.store import catalog

    entries = catalog.list_images(location)
    if as_json:
        print(json.dumps({"version": 1, "images": list(map(asdict, entries))}, indent=2))
        return
    if not entries:
        progress.note(f"There are no images in {location}")
        return
    rows = [("NAME", "TAG", "SITE", "SIZE", "PUSHED", "SHA-256")] + [
        (e.name, e.tag, e.site, progress.human_size(e.size), e.pushed[:10], e.sha256)
        for e in entries
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command(epilog=CLEAN_EXAMPLES)
def clean(
    location: Location,
    older_than: Annotated[
        timedelta,
        typer.Option(parser=_duration, metavar="TIME", help="Spare pushes more recently active."),
    ] = "1h",  # type: ignore[assignment]
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
) -> None:
    """Drop the parts that abandoned pushes left in a store, where they use up quota."""
    from sifkit.store import catalog

    leftovers = catalog.clean(location, older_than, dry_run=dry_run)
    for leftover in leftovers:
        print(f"{leftover.key}  {progress.human_size(leftover.size)}")
    total = progress.human_size(sum(leftover.size for leftover in leftovers))
    progress.note(f"{'Would free' if dry_run else 'Freed'} {total}")
