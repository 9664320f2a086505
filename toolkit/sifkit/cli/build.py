"""`sifkit lock` and `sifkit build`."""

from datetime import datetime
from typing import Annotated

import typer

import sifkit
from sifkit.core import progress

app = typer.Typer()

Sites = Annotated[
    list[str] | None,
    typer.Option(
        "--site",
        metavar="S",
        help="A site's name or recipe file, or 'all' for all clusters. Repeatable. Default: local.",
    ),
]
Output = Annotated[
    str | None,
    typer.Option("-o", "--output", metavar="PATH", help="A file; for several sites, a folder."),
]
Offline = Annotated[bool, typer.Option("--offline", help="Use nothing but the cache.")]
Extras = Annotated[
    list[str] | None,
    typer.Option("--extra", metavar="NAME", help="Include a project's extra. Repeatable."),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="NAME", help="Include a dependency group. Repeatable."),
]
Environment = Annotated[
    str | None, typer.Option("--environment", metavar="NAME", help="An environment of a pixi.lock.")
]

LOCK_EXAMPLES = """\b
Examples:
  sifkit lock environment.yml --site lumi
  sifkit lock requirements.txt --site all --upgrade
  sifkit lock environment.yml --as-of 2024-06-30
"""
BUILD_EXAMPLES = """\b
Examples:
  sifkit build environment.yml --site lumi -o env.sif
  sifkit build environment.lumi.lock -o env.sif
  sifkit build . --site lumi --site mn5 --locked -o images/
"""


@app.command(epilog=LOCK_EXAMPLES)
def lock(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC", help="An environment file, project or environment.")
    ],
    sites: Sites = None,
    output: Output = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Forget the earlier pins.")] = False,
    as_of: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"], metavar="DATE", help="Ignore packages published after this day."
        ),
    ] = None,
    offline: Offline = False,
    extras: Extras = None,
    groups: Groups = None,
    environment: Environment = None,
) -> None:
    """Resolve a spec for each site, and print the path of each lock.

    A lock goes beside its spec as SPEC.SITE.lock. Earlier pins stay where they still fit.
    """
    for locked in sifkit.lock(
        spec,
        sites=sites or (),
        output=output,
        upgrade=upgrade,
        as_of=as_of and as_of.date(),
        offline=offline,
        extras=extras or (),
        groups=groups or (),
        environment=environment,
    ):
        print(locked.path)


@app.command(epilog=BUILD_EXAMPLES)
def build(
    source: Annotated[
        str, typer.Argument(metavar="SPEC|LOCK", help="A lock, or a spec to lock first.")
    ],
    sites: Sites = None,
    output: Output = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="Fail if the lock is missing or stale.")
    ] = False,
    offline: Offline = False,
    allow_unfit: Annotated[
        bool, typer.Option("--allow-unfit", help="Accept code that the site's GPUs cannot run.")
    ] = False,
    require_tests: Annotated[
        bool, typer.Option("--require-tests", help="Fail if the smoke tests cannot be run.")
    ] = False,
    extras: Extras = None,
    groups: Groups = None,
    environment: Environment = None,
) -> None:
    """Build one image for each site, and print its SHA-256 and path.

    It needs no root and no container runtime. The default output is ./NAME-SITE.sif.
    """
    for built in sifkit.build(
        source,
        sites=sites or (),
        output=output,
        locked=locked,
        offline=offline,
        allow_unfit=allow_unfit,
        require_tests=require_tests,
        extras=extras or (),
        groups=groups or (),
        environment=environment,
    ):
        progress.note(f"{built.files:,} files became one of {progress.human_size(built.size)}")
        print(f"{built.sha256}  {built.path}")
