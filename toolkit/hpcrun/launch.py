"""The plan for one launch: the runtime's arguments and its environment."""

import os

from hpcrun import environment, host
from hpcrun.host import Failure
from hpcrun.mounts import Mounts, hides_image, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from hpcrun.image import Image
    from hpcrun.options import Options
    from hpcrun.runtime import Runtime
    from hpcrun.site import Place

# The user's start-up files would put the host's Python first.
BARE_BASH = ["--norc", "--noprofile"]
SHELL = f"command -v bash >/dev/null && exec bash {' '.join(BARE_BASH)}; exec sh"
GPU_LIBRARIES = "/.singularity.d/libs"


class Launch:
    """Variables in `environ` yield to the image's own; those in `forced` yield to nothing."""

    def __init__(
        self, image: "Image", place: "Place", runtime: "Runtime", environ: "Mapping[str, str]"
    ) -> None:
        self.image, self.place, self.runtime = image, place, runtime
        self.image_path = image.path
        self.environ = dict(environ)
        self.forced: "dict[str, str]" = {}
        self.mounts = Mounts()
        self.flags = runtime.flags()
        self.path_prefix = ""  # A folder to search before the image's PATH.
        self.cores = ""  # A range to be pinned to.

    def get(self, name: str) -> str:
        return self.forced.get(name, self.environ.get(name, ""))

    def default(self, name: str, value: object) -> None:
        """Set a variable unless the user or the image does."""
        if name in ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"):  # These would act on the runtime.
            self.forced.setdefault(name, str(value))
        elif name not in self.forced:
            self.environ.setdefault(name, str(value))

    def defaults(self, variables: "Mapping[str, object]") -> None:
        for name, value in variables.items():
            self.default(name, value)

    def is_bound_by_user(self, path: str) -> bool:
        return any(within(path, target) for target in self.mounts.explicit)

    def node_folder(self) -> str:
        """A private folder on node-local storage, visible inside."""
        local = self.place.areas.get("tmp", "/tmp")
        return host.private_folder(local if os.access(local, os.W_OK) else "/tmp")

    def assignments(self) -> "dict[str, str]":
        """The forced variables, with the driver's libraries still within reach."""
        libraries = self.forced.get("LD_LIBRARY_PATH")
        if libraries is None:
            return self.forced
        return {**self.forced, "LD_LIBRARY_PATH": f"{libraries}:{GPU_LIBRARIES}".lstrip(":")}

    def invocation(
        self, command: "list[str]", exact_host_values: bool = True
    ) -> "tuple[list[str], dict[str, str]]":
        """The arguments and the environment that run `command`.

        The runtimes evaluate what their own `--env` is given, each version in its own way, so
        `env` sets our variables inside. It also turns a missing command into status 127.
        """
        environ = dict(self.environ)
        words = [f"{name}={value}" for name, value in self.assignments().items()] + command
        fragile = {
            name: value
            for name, value in environ.items()
            if exact_host_values and ("\\" in value or not host.is_utf8(value))
        }
        if fragile or self.path_prefix or "=" in command[0] or not host.is_utf8("".join(words)):
            from hpcrun.shell import by_script

            words = by_script(self, command, fragile, environ)
        elif self.forced or not (self.image.run and command[0] == "python"):
            words = ["/usr/bin/env", *words]
        flags = [*self.flags, *self.mounts.flags()]
        return [self.runtime.program, "--quiet", "exec", *flags, self.image_path, *words], environ


def plan(launch: Launch, options: "Options") -> "list[str]":
    """Settle all that every launch needs, and return the command to run inside."""
    for text in options.env:
        _force(launch, text)
    for text in options.bind:
        launch.mounts.add_bind(text)
    environment.drop_host_state(launch)
    _bind_storage(launch)
    _enter_folders(launch)
    environment.expose_named_folders(launch)
    environment.expose_own_code(launch)
    environment.carry_certificates(launch)
    environment.use_node_caches(launch)
    launch.defaults(launch.place.recipe["variables"])
    launch.environ["HPCRUN_IMAGE"] = launch.image.path
    # A runtime from conda looks for its helpers on PATH, which does not reach the container.
    launch.environ["PATH"] = f"{launch.environ.get('PATH', os.defpath)}:{launch.runtime.folder}"
    if os.path.exists("/dev/nvidiactl"):  # Never `--rocm`: it binds libraries over the image's.
        launch.flags += ["--nv"]

    command = options.command
    if not command:
        return ["/bin/sh", "-c", SHELL]
    if command[0].startswith("-"):
        raise Failure(f"'{command[0]}' is not a command", "hpcrun's options go before the image")
    if command[0] in ("bash", "/bin/bash", "/usr/bin/bash"):
        return [command[0], *BARE_BASH, *command[1:]]
    return command


def _force(launch: Launch, text: str) -> None:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier() and max(name) < "\x80"):
        raise Failure(f"--env {name}: that is not NAME=VALUE", "for example: --env SEED=1")
    launch.forced[name] = value


def _bind_storage(launch: Launch) -> None:
    place, recipe = launch.place, launch.place.recipe
    if place.chosen and place.project_templates():
        if not place.existing(place.project_templates(), place.chosen):
            host.warn(f"project '{place.chosen}' has no storage on this machine")
    elif len(place.projects) > 1:
        host.warn(
            f"HPC_SCRATCH and the like are not set, as you are in {', '.join(place.projects)};"
            " choose with --project or HPCRUN_PROJECT"
        )
    # The runtime warns of a second bind to one place, and modules set these.
    for name in ("BIND", "BINDPATH"):
        binds = launch.runtime.setting(name, launch.environ).split(",")
        launch.mounts.given += [bind for bind in binds if bind[:1] == "/" and ":" not in bind]

    templates = [path for area in recipe["storage"].values() for path in area["paths"]]
    for project in place.projects or [""]:
        for path in [place.fill(template, project) for template in templates + recipe["binds"]]:
            if path and os.path.exists(path):
                launch.mounts.expose(path)
    for name, path in place.areas.items():
        if launch.mounts.expose(path):
            launch.default(f"HPC_{name.upper()}", path)
    if place.areas.get("tmp", "/tmp") != "/tmp":
        launch.default("TMPDIR", place.areas["tmp"])
    scratch = place.own_scratch()
    if scratch:
        from hpcrun.downloads import cache_on_scratch

        cache_on_scratch(launch, scratch)


def _enter_folders(launch: Launch) -> None:
    home = os.path.normpath(launch.environ.get("HOME") or os.path.expanduser("~"))
    if not (home[0] == "/" and os.path.isdir(home) and launch.mounts.expose(home)):
        launch.flags += ["--no-home"]
    elif ":" in home:
        launch.flags += ["--no-home"]
        launch.forced.setdefault("HOME", home)
    else:  # Unasked, the runtime would take the home in the password file.
        launch.flags += ["--home", home]
        launch.mounts.given.append(home)

    folder = host.working_folder()
    if not launch.mounts.expose(folder) and folder != "/":
        physical = os.getcwd()
        if hides_image(physical):
            host.warn(f"starting in /, because binding {folder} would hide the image's own files")
        folder = physical if launch.mounts.expose(physical) else "/"
    launch.flags += ["--pwd", folder]  # With this, failing to get there is an error.
