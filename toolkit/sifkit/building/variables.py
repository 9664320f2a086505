"""The variables that an image exports. Conda's activation scripts run once, at build time."""

import os
from functools import partial
from urllib.parse import quote

from sifkit.context import BuildContext
from sifkit.core import cache, process, progress
from sifkit.core.version import LAYOUT
from sifkit.lockfile import Lock
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.prefix import ENVIRONMENT, SYSTEM
from sifkit.packages.staging import closure, stage
from sifkit.segments import Tree

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SCRIPTS = f"{ENVIRONMENT}/etc/conda/activate.d"
VARIABLE_FILES = f"{ENVIRONMENT}/etc/conda/env_vars.d"
# A base's values for these would make Python prefer the base's packages to the environment's.
SHADOWING = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")
SHELL_STATE = ("CONDA_BACKUP_", "_CONDA_", "BASH_FUNC_", "SHLVL", "PWD", "OLDPWD")
ACTIVATE = """
env -0; printf '\\0'
for script; do . "$script"; done >&2
/usr/bin/env -0
"""


def image_variables(lock: Lock, tree: Tree, context: BuildContext) -> dict[str, str]:
    inherited = lock.base.variables if lock.base else {}
    variables = {name: value for name, value in inherited.items() if name not in SHADOWING}
    path = variables.get("PATH", SYSTEM_PATH) + (f":{SYSTEM}/bin" if lock.base else "")
    variables |= {
        "PYTHONNOUSERSITE": "1",
        "VIRTUAL_ENV" if lock.uses_base_python else "CONDA_PREFIX": ENVIRONMENT,
    }
    if lock.preload:
        variables["LD_PRELOAD"] = ":".join(lock.preload)
    for name in tree.listdir(VARIABLE_FILES):
        table = tree.read_json(f"{VARIABLE_FILES}/{name}")
        variables |= {key: str(value) for key, value in table.items() if key.isidentifier()}
    activated = _activation(lock, tree, context)
    path = activated.pop("PATH", f"{ENVIRONMENT}/bin:{{}}").replace("{}", path)
    variables |= activated | dict(lock.requirements.variables)
    from_spec = lock.requirements.variables.get("PATH", "").split(":")
    variables["PATH"] = ":".join([*(part for part in from_spec if part.startswith("/")), path])
    return dict(sorted(variables.items()))


def _activation(lock: Lock, tree: Tree, context: BuildContext) -> dict[str, str]:
    scripts = {}  # The conda package that each script comes from.
    for name in tree.listdir(SCRIPTS):
        inode = tree.lookup(f"{SCRIPTS}/{name}")
        if name.endswith(".sh") and inode and (info := tree.segment_of(inode).info).kind == "conda":
            scripts[name] = info.name
    if not scripts:
        return {}
    pins = closure(scripts.values(), lock.conda)
    key = cache.key("activation", LAYOUT, [pin.sha256 for pin in pins], list(scripts))
    run = partial(_run_scripts, list(scripts), pins, lock.python, context)
    return run() if context.fresh else cache.memo(key, run)


def _run_scripts(
    scripts: list[str], pins: list[CondaPin], python: str, context: BuildContext
) -> dict[str, str]:
    """Install `pins` here and return what the scripts export. In PATH, "{}" is the old value."""
    with cache.scratch() as work, progress.task("Capturing conda's activation"):
        prefix = stage(pins, work.resolve() / "env", python, context).path
        paths = [f"{prefix}{SCRIPTS.removeprefix(ENVIRONMENT)}/{name}" for name in scripts]
        output = process.run(
            ["bash", "--norc", "--noprofile", "-c", ACTIVATE, "bash", *paths],
            env={"CONDA_PREFIX": prefix, "PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(work)},
            cwd=work,
        )
    before, _, after = output.partition("\0\0")
    if not after:
        progress.warn(f"one of {', '.join(scripts)} ends its shell, so they set no variables")
    exported = {}
    for item in sorted({*after.split("\0")} - {*before.split("\0")}):
        name, _, value = item.partition("=")
        if name.isidentifier() and name != "_" and not name.startswith(SHELL_STATE):
            value = value.replace(os.defpath, "{}") if name == "PATH" else value
            for spelling in (prefix, prefix.replace(" ", "%20"), quote(prefix)):
                value = value.replace(spelling, ENVIRONMENT)
            if work.name in value:
                progress.warn(f"activation sets {name} to a path on this machine; it is left out")
            else:
                exported[name] = value
    return exported
