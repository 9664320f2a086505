"""The variables that an image exports. Conda's activation runs once, here, not at every start."""

import json
import os
from collections.abc import Mapping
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
TABLES = f"{ENVIRONMENT}/etc/conda/env_vars.d"
# What would put a base's own Python packages in front of ours.
SHADOWING = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV")
BOOKKEEPING = ("CONDA_BACKUP_", "_CONDA_", "BASH_FUNC_", "SHLVL", "PWD", "OLDPWD")
ACTIVATE = """
env -0; printf '\\0'
for script; do . "$script"; done >&2
/usr/bin/env -0
"""


def image_variables(
    lock: Lock, tree: Tree, owners: Mapping[int, CondaPin], context: BuildContext
) -> dict[str, str]:
    """`owners` has the conda package of each of the tree's layers that is one."""
    inherited = lock.base.variables if lock.base else {}
    variables = {name: value for name, value in inherited.items() if name not in SHADOWING}
    path = variables.get("PATH", SYSTEM_PATH) + (f":{SYSTEM}/bin" if lock.base else "")
    variables |= {
        "PYTHONNOUSERSITE": "1",
        "VIRTUAL_ENV" if lock.uses_base_python else "CONDA_PREFIX": ENVIRONMENT,
    }
    if lock.preload:
        variables["LD_PRELOAD"] = ":".join(lock.preload)
    for name in tree.listdir(TABLES):
        variables |= _table(tree.read_bytes(f"{TABLES}/{name}"))
    activated = _activation(lock, tree, owners, context)
    path = activated.pop("PATH", f"{ENVIRONMENT}/bin:{{}}").replace("{}", path)
    variables |= activated | dict(lock.requirements.variables)
    own = [
        part for part in lock.requirements.variables.get("PATH", "").split(":") if part[:1] == "/"
    ]
    return dict(sorted((variables | {"PATH": ":".join([*own, path])}).items()))


def _table(content: bytes | None) -> dict[str, str]:
    try:
        table = dict(json.loads(content or b"{}"))
    except (ValueError, TypeError):
        return {}
    return {name: str(value) for name, value in table.items() if name.isidentifier()}


def _activation(
    lock: Lock, tree: Tree, owners: Mapping[int, CondaPin], context: BuildContext
) -> dict[str, str]:
    scripts = {
        name: owners[inode.layer].name
        for name in tree.listdir(SCRIPTS)
        if name.endswith(".sh") and (inode := tree.lookup(f"{SCRIPTS}/{name}"))
        if inode.layer in owners
    }
    pins = closure(scripts.values(), lock.conda)
    key = cache.key("activation", LAYOUT, [pin.sha256 for pin in pins], list(scripts))
    run = partial(_run_scripts, list(scripts), pins, lock.python, context)
    if not scripts:
        return {}
    return run() if context.fresh else cache.memo(key, run)


def _run_scripts(
    scripts: list[str], pins: list[CondaPin], python: str, context: BuildContext
) -> dict[str, str]:
    """What the scripts export when their packages are real; in PATH, "{}" is the system's part."""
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
        if name.isidentifier() and name != "_" and not name.startswith(BOOKKEEPING):
            value = value.replace(os.defpath, "{}") if name == "PATH" else value
            for spelling in (prefix, prefix.replace(" ", "%20"), quote(prefix)):
                value = value.replace(spelling, ENVIRONMENT)
            if work.name in value:
                progress.warn(
                    f"activation sets {name} to a path of this machine, so it is left out"
                )
            else:
                exported[name] = value
    return exported
