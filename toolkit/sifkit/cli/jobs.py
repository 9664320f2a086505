"""`sifkit job` and `sifkit expose`."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from sifkit.core import progress

app = typer.Typer()

T = TypeVar("T")

JOB_EXAMPLES = """\b
Examples:
  sifkit job env.sif --site dtu --gpus-per-node 1 --time 4:00:00 -- python train.py > job.sh
  sifkit job env.sif --site lumi --account project_465000001 --nodes 4 --gpus-per-node 8 \\
      --time 48h --restarts 3 --submit -- python train.py --resume
  sifkit job env.sif --site mn5 --account ehpc01 --debug --gpus-per-node 4 -- torchrun train.py
"""

EXPOSE_EXAMPLES = """\b
Examples:
  sifkit expose env.sif ~/envs/llm && ~/envs/llm/bin/python train.py
  sifkit expose env.sif ~/envs/llm --name llm && module use ~/envs/llm/modules && module load llm
"""


def _option(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **more)


def _count(text: str, *, least: int = 1, metavar: str = "N") -> Any:
    return _option(metavar, text, min=least, max=99999)


def _check_variables(settings: list[str] | None) -> list[str] | None:
    """hpcrun would refuse these too, but only once the job has waited its turn."""
    for text in settings or ():
        if not re.match(r"[A-Za-z_][A-Za-z0-9_]*=", text):
            raise typer.BadParameter(f"{text.partition('=')[0]!r} does not begin NAME=VALUE")
    return settings


Binds = Annotated[list[str] | None, _option("SRC[:DST[:ro]]", "Passed to hpcrun; repeatable.")]
Variables = Annotated[
    list[str] | None,
    _option("NAME=VALUE", "Passed to hpcrun; repeatable.", callback=_check_variables),
]
DataSets = Annotated[list[str] | None, _option("FILE:DIR", "Passed to hpcrun; repeatable.")]
Venv = Annotated[str | None, _option("DIR", "Passed to hpcrun.")]


@app.command(epilog=JOB_EXAMPLES)
def job(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="Its path on the cluster.")],
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="To run; put -- first.")],
    site: Annotated[str, _option("S", "A site's name or recipe file.")],
    account: Annotated[str | None, _option("A", "Who pays. Default: your only project.")] = None,
    nodes: Annotated[int, _count("Default: 1.")] = 1,
    gpus_per_node: Annotated[int, _count("Default: none, on a CPU queue.", least=0)] = 0,
    time: Annotated[str | None, _option("H:MM:SS", "Or 90m, 12h, 2d. Default: an hour.")] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Submit, and print the id.")] = False,
    name: Annotated[str | None, _option("TEXT", "Of the job. Default: the image's.")] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Use the site's debug queue.")] = False,
    queue: Annotated[str | None, _option("Q", "A partition, QoS or queue of your choice.")] = None,
    tasks_per_node: Annotated[
        int | None, _count("Default: one for each GPU; one for torchrun.")
    ] = None,
    cpus_per_task: Annotated[int | None, _count("Default: the GPUs' share.")] = None,
    memory: Annotated[
        int | None, _count("Per node. Default: the GPUs' share.", metavar="GB")
    ] = None,
    dependency: Annotated[
        list[str] | None, _option("KIND:ID", "afterok, afternotok, afterany or after; repeatable.")
    ] = None,
    restarts: Annotated[int, _count("Run again after a failure or time-out.", least=0)] = 0,
    warn_before: Annotated[
        str | None, _option("TIME", "Signal this long before the limit; 0s for never.")
    ] = None,
    signal: Annotated[
        Literal["USR1", "USR2", "TERM"] | None,
        typer.Option(help="The warning. Default: USR1; TERM for torchrun."),
    ] = None,
    mpi: Annotated[
        Literal["pmi2", "pmix", "none"] | None,
        typer.Option(help="How Slurm starts MPI ranks. Default: pmi2."),
    ] = None,
    launcher: Annotated[str | None, _option("PATH", "Where hpcrun is. Default: on PATH.")] = None,
    stage: Annotated[bool, typer.Option("--stage", help="Passed to hpcrun.")] = False,
    bind: Binds = None,
    env: Variables = None,
    data: DataSets = None,
    venv: Venv = None,
) -> None:
    """Print a batch script in a site's dialect, or submit it.

    Chooses the queue and each GPU's share of cores and memory, and refuses what the site would.
    """
    from sifkit.jobs import launching, scheduler
    from sifkit.jobs.plan import plan
    from sifkit.jobs.request import Dependency, Request, parse_duration
    from sifkit.sites import load_site

    seconds = _parse("--time", parse_duration, time) if time is not None else None
    if seconds == 0:
        raise typer.BadParameter("a job needs some time", param_hint="--time")
    if debug and queue:
        raise typer.BadParameter("--queue already chooses the queue", param_hint="--debug")
    warning = _parse("--warn-before", parse_duration, warn_before) if warn_before else None
    dependencies = [_parse("--dependency", Dependency.parse, text) for text in dependency or ()]

    recipe = load_site(site)
    options = _flags(
        site=[launching.site_argument(site, recipe, built_in=bool(launcher))],
        bind=bind, env=env, data=data, venv=[venv],
    )  # fmt: skip
    program = launching.find_launcher(launcher) if submit else launcher or "hpcrun"
    request = Request(
        image=image,
        command=tuple(command),
        launcher=(program, *options, *["--stage"] * stage),
        name=name,
        account=account,
        queue=queue,
        debug=debug,
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        tasks_per_node=tasks_per_node,
        cpus_per_task=cpus_per_task,
        memory_gb=memory,
        seconds=seconds,
        warning_seconds=warning,
        signal=signal,
        dependencies=tuple(dependencies),
        restarts=restarts,
        mpi=mpi,
    )
    planned = plan(request, recipe)
    if submit:
        print(scheduler.submit(planned))
    else:
        print(scheduler.render(planned), end="")


@app.command(epilog=EXPOSE_EXAMPLES)
def expose(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image that sifkit built.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made, or brought up to date.")],
    name: Annotated[
        str | None, _option("TEXT", "Of the module and the kernel. Default: the image's.")
    ] = None,
    site: Annotated[str | None, _option("S", "A name or recipe file. Default: detected.")] = None,
    project: Annotated[str | None, _option("P", "Passed to hpcrun.")] = None,
    bind: Binds = None,
    env: Variables = None,
    data: DataSets = None,
    venv: Venv = None,
) -> None:
    """Make an image feel like an ordinary environment.

    Writes a shim for each of its commands, a module file and a Jupyter kernel, and prints the
    folder of the shims.
    """
    from sifkit.jobs.expose import expose
    from sifkit.sites import load_site
    from sifkit.sites.launcher import launcher_script

    def anchored(paths: list[str] | None) -> list[str]:
        """A shim runs from any folder."""
        pieces = (text.partition(":") for text in paths or ())
        return [os.path.abspath(source) + colon + rest for source, colon, rest in pieces]

    recipes = [load_site(site)] if site else []
    venv = venv and os.path.abspath(venv)
    options = _flags(
        site=[recipe.name for recipe in recipes], project=[project],
        bind=anchored(bind), env=env, data=anchored(data), venv=[venv],
    )  # fmt: skip
    made = expose(
        image,
        folder,
        launcher=launcher_script(recipes),
        options=options,
        name=name,
        venv=Path(venv) if venv else None,
    )
    modules = made.module.parent
    progress.note(f"{len(made.commands)} commands; to put them on PATH:")
    progress.note(f"  module use {shlex.quote(str(modules))} && module load {made.module.name}")
    if made.kernel:
        progress.note("Jupyter sees the kernel while the module is loaded, or always after:")
        progress.note(f"  jupyter kernelspec install --user {shlex.quote(str(made.kernel.parent))}")
    else:
        progress.note("no Jupyter kernel: add ipykernel to the environment to get one")
    print(modules.with_name("bin"))


def _parse(flag: str, parser: Callable[[str], T], text: str) -> T:
    try:
        return parser(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _flags(**values: Iterable[str | None] | None) -> list[str]:
    """hpcrun's options: each value that is given, after its flag."""
    pairs = ((f"--{flag}", value) for flag, given in values.items() for value in given or ())
    return [word for flag, value in pairs if value for word in (flag, value)]
