"""`--venv DIR`: a small writable environment on top of the image."""

import os

from hpcrun import host
from hpcrun.host import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.launch import Launch

# The first marks a folder as ours. The second is written last, and names the image underneath.
LOCK, STAMP = ".hpcrun-lock", ".hpcrun-image"


def activate(launch: "Launch", name: str, dry_run: bool) -> None:
    folder = host.absolute(name)
    if ":" in folder or "\n" in folder or not launch.mounts.expose(folder):
        raise Failure(
            f"--venv {name}: an environment cannot live at {folder}",
            "choose a folder of your own, with no colon in its path",
        )
    image = launch.image.identity() or launch.image.fingerprint
    if not dry_run and host.read(os.path.join(folder, STAMP)) != image:
        _set_up(launch, name, folder, image)
    launch.environ["VIRTUAL_ENV"] = folder
    launch.path_prefix = os.path.join(folder, "bin")


def _set_up(launch: "Launch", name: str, folder: str, image: str) -> None:
    from importlib.util import find_spec

    from hpcrun.once import turn
    from hpcrun.programs import ask

    held = host.entries(folder)
    if os.path.isfile(folder) or (held and LOCK not in held):
        raise Failure(
            f"--venv {name}: it exists, and hpcrun did not make it", "name a new or empty folder"
        )
    os.makedirs(folder, exist_ok=True)
    stamp = os.path.join(folder, STAMP)
    with turn(os.path.join(folder, LOCK)):
        earlier = host.read(stamp)
        if earlier == image:
            return
        module = "hpcrun.venv_inside"
        script = find_spec(module).loader.get_source(module)  # type: ignore[union-attr]
        # The working folder comes first on the path, and may hold a `venv.py`.
        command = ["python", "-c", f"import sys; del sys.path[0]\n{script}", folder]
        status, output = ask(*launch.invocation(command), timeout=None)
        if status:
            raise Failure(
                f"cannot put {name} on top of {launch.image.name}: {output}",
                f"name a new folder, or remove {name} to start afresh",
            )
        with open(stamp, "w") as file:
            file.write(image)
    if earlier:
        host.say(
            f"warning: the image under {name} has changed, and what you installed there still"
            " comes first; `pip check` shows conflicts"
        )
    else:
        host.say(f"made the environment {name} on top of {launch.image.name}")
