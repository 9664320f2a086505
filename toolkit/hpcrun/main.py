"""The entry point: plan the launch, then become the runtime."""

import os
import sys

from hpcrun import host, recipes, runtime, site
from hpcrun.host import Failure
from hpcrun.image import Image
from hpcrun.launch import Launch, plan
from hpcrun.options import USAGE, Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import NoReturn

    ReadRecipe = Callable[[str], site.Recipe]
else:
    import _signal as signal  # `signal` itself would import `enum`.


def main(argv: "list[str]", read_recipe: "ReadRecipe | None" = None) -> "NoReturn":
    """Run hpcrun. A caller that can read recipe files passes `read_recipe`."""
    try:
        status = _run(argv, read_recipe)
    except Failure as failure:
        host.say(f"error: {failure}\nhint: {failure.hint}")
        status = 125
    except OSError as error:
        host.say(f"error: {error.filename}: {error.strerror}" if error.filename else str(error))
        status = 125
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _run(argv: "list[str]", read_recipe: "ReadRecipe | None") -> int:
    options, environ = Options(argv), dict(os.environ)
    if options.help or options.version:
        _print(USAGE.rstrip() if options.help else f"hpcrun {recipes.VERSION}")
        return 0
    name = options.site or environ.get("HPCRUN_SITE", "")
    if "/" in name or name.endswith((".yaml", ".yml")):
        recipe = read_recipe(name) if read_recipe else _hand_to_sifkit(name, argv)
    else:
        recipe = site.choose(name, environ)
    place = site.Place(recipe, environ, options.project)
    if options.doctor:
        from hpcrun.doctor import examine

        report, healthy = examine(place, options, environ)
        _print(report)
        return 0 if healthy else 1
    if not options.image:
        raise Failure("no image is named", "usage: hpcrun [OPTION]... IMAGE [COMMAND...]")

    image = Image(options.image)
    if environ.get("HPCRUN_IMAGE") == image.path and runtime.is_in_container():
        # A shim was called from inside its own image.
        return _become(["/usr/bin/env", *options.env, *(options.command or ["sh"])], environ)
    found = runtime.find(recipe, environ)
    if not found:
        if not options.dry_run:
            raise runtime.missing(recipe)
        host.warn("found no runtime, so this shows the command for SingularityCE")
        found = runtime.Runtime("/usr/bin/singularity")
    launch = Launch(image, place, found, environ)
    command = plan(launch, options)
    _add_extras(launch, options, command)
    if options.dry_run:
        from hpcrun.shell import pasteable

        _print(pasteable(launch, command, environ))
        return 0
    if launch.cores:
        from hpcrun.placement import pin

        pin(launch.cores)
    return _become(*launch.invocation(command))


def _add_extras(launch: Launch, options: Options, command: "list[str]") -> None:
    """Do what only some launches need. Each costs an import."""
    if b'"targets"' in launch.image.run and host.is_first_on_node(launch.environ):
        from hpcrun.fit import misfit

        problem = misfit(launch.image, launch.place.recipe)
        if problem:
            host.warn(problem)
    if launch.place.job:
        from hpcrun.job import prepare

        prepare(launch, command)
    if options.data:
        from hpcrun.data import mount

        for text in options.data:
            mount(launch, text, options.dry_run)
    if options.stage and not options.dry_run:
        from hpcrun.stage import stage

        stage(launch)
    if options.venv:
        from hpcrun.venv import activate

        activate(launch, options.venv, options.dry_run)
    if options.record and not options.dry_run:
        from hpcrun.record import append

        append(options.record, launch, options)


def _hand_to_sifkit(name: str, argv: "list[str]") -> "NoReturn":
    """Recipes are YAML, which the standard library cannot read."""
    beside = os.path.dirname(os.path.realpath(sys.argv[0]))
    sifkit = host.which("sifkit", f"{beside}:{os.environ.get('PATH', '')}")
    if not sifkit:
        raise Failure(
            f"cannot read the recipe {name} without sifkit",
            f"where sifkit is, build it in with: sifkit launcher -o hpcrun --site {name}",
        )
    unwanted = ("PYTHONHOME", "PYTHONPATH")
    _become([sifkit, "run", *argv], {k: v for k, v in os.environ.items() if k not in unwanted})


def _become(argv: "list[str]", environ: "dict[str, str]") -> "NoReturn":
    """With no process left in between, signals, descriptors and the status are the job's own."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which would be kept.
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], argv, environ)


def _print(text: str) -> None:
    sys.stdout.buffer.write(os.fsencode(text + "\n"))
    sys.stdout.flush()
