"""`--record FILE`: one line of JSON for each run, to show later what produced a result."""

import json
import os
import re
import time
from contextlib import ExitStack, suppress
from typing import Dict, List, Optional

from hpcrun import gpus, host, turns
from hpcrun.host import Failure, parse_int
from hpcrun.launch import Launch
from hpcrun.options import Options
from hpcrun.ranks import Task

# Endings of names that hold a secret. `--hf-token` and `apiKey` match; `--max-tokens` does not.
SECRET = r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|[-_.]key|apikey)"
VALUE = r"""(?:Bearer\s+|Basic\s+)?(?:"[^"]*"|'[^']*'|[^\s"';]+)"""
PATTERNS = (
    rf"""(?i)({SECRET}["']?\s*[=:]\s*){VALUE}""",
    rf"(?i)((?<!\S)-[\w.-]{{0,64}}{SECRET}\s+){VALUE}",  # Inside `bash -c`.
    r"(://)[^/\s]+(?=@)",
    r"""(https?://[^\s?]+\?)[^\s"']+""",
    r"\b()(?:hf_|ghp_|github_pat_|glpat-|sk-)[\w-]{20,}",
)
HIDDEN = "***"
RANKS = ("RANK", "PET_NODE_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def append(launch: Launch, options: Options) -> None:
    """Add this run to the file. In a job with several ranks, only rank 0 does so."""
    path, site, environ = options.record, launch.site, launch.variables()
    if any(environ.get(name, "0") != "0" for name in RANKS):
        return
    folder = host.working_folder()
    record = {
        "version": 1,
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "image": launch.image.path,
        "identity": launch.image.identity(),
        "venv": host.absolute(options.venv) if options.venv else None,
        "site": site.name,
        "job": site.job or None,
        "nodes": (site.job and Task(site.scheduler, environ).nodes) or os.uname().nodename,
        "gpus": _gpu_models(environ),
        "driver": gpus.driver(),
        "command": without_secrets(options.command, environ),
        "folder": folder,
        "commit": git_commit(os.path.realpath(folder)),
    }
    try:
        _add_line(path, json.dumps(record))
    except OSError as error:
        raise Failure(
            f"cannot record the run in {path}: {error.strerror}",
            "name a file in a folder that you can write to",
        ) from None


def _add_line(path: str, line: str) -> None:
    """Take turns, because on NFS two nodes that append at once overwrite each other's line."""
    with ExitStack() as stack:
        with suppress(OSError):  # The file may be writable although its folder is not.
            stack.enter_context(turns.turn(f"{path}.turn", f"writing to {path}"))
        with open(path, "ab", buffering=0) as file:
            file.write(line.encode() + b"\n")


def _gpu_models(environ: Dict[str, str]) -> List[str]:
    """The job's GPUs. Without a cgroup the driver lists all, so the variables must select them."""
    models, visible = [gpu.model for gpu in gpus.present()], gpus.visible(environ)
    if visible is None:
        return models
    indexes = [parse_int(name, len(models)) for name in visible]
    if all(index < len(models) for index in indexes):
        return [models[index] for index in indexes]
    return models[: len(visible)]  # The variable holds UUIDs, or indexes for the whole node.


def without_secrets(command: List[str], environ: Dict[str, str]) -> List[str]:
    """Replace the secrets in `command`: in flags, in URLs, and the values of secret variables."""
    known = [value for name, value in environ.items() if re.search(f"(?i){SECRET}$", name)]
    words = []
    for at, word in enumerate(command):
        if at and re.fullmatch(rf"(?i)-[\w.-]*{SECRET}", command[at - 1]):
            word = HIDDEN
        word = re.sub(rf"(?is)^([\w.+-]*{SECRET}=).+", rf"\1{HIDDEN}", word)
        for value in known:
            word = word.replace(value, HIDDEN) if len(value) >= 8 else word
        for pattern in PATTERNS:
            word = re.sub(pattern, rf"\1{HIDDEN}", word)
        words.append(word)
    return words


def git_commit(folder: str) -> Optional[str]:
    """The commit checked out at `folder`. This reads `.git` itself, as many nodes have no git."""
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    git = os.path.join(folder, ".git")
    if os.path.isfile(git):  # A work tree or a submodule.
        git = os.path.join(folder, host.read(git).partition("gitdir:")[2].strip())
    commit = host.read(f"{git}/HEAD").strip()
    if commit.startswith("ref:"):
        ref, common = commit[4:].strip(), os.path.join(git, host.read(f"{git}/commondir").strip())
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref)}$", host.read(f"{common}/packed-refs"))
        commit = host.read(f"{common}/{ref}").strip() or (packed.group(1) if packed else "")
    return commit if re.fullmatch(r"[0-9a-f]{40,64}", commit) else None
