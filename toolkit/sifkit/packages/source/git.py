"""The few things that sources need of git."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sifkit import net
from sifkit.core import process
from sifkit.core.errors import SifkitError
from sifkit.lockfile.pins import PypiPin

# Set when sifkit runs from a git hook; they would turn our commands on the user's repository.
LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def git(folder: Path, *arguments: str | Path, stdin: str = "", **variables: str) -> str:
    kept = {name: value for name, value in os.environ.items() if name not in LOCATING}
    environment = kept | {"GIT_TERMINAL_PROMPT": "0"} | variables
    return process.run(["git", *arguments], env=environment, cwd=folder, stdin=stdin)


def repository_of(folder: Path) -> Path | None:
    return next((path for path in (folder, *folder.parents) if os.path.exists(path / ".git")), None)


def tracked_files(folder: Path) -> list[str]:
    """What git knows of below `folder`; nothing if there is no repository, or no git."""
    with suppress(SifkitError):
        if repository_of(folder):
            return git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]
    return []


def lend_history(repository: Path, copy: Path) -> None:
    """Let a build backend find the version in a partial `copy`, as if nothing were missing."""
    with suppress(process.CommandError):  # There may be no commit yet.
        git(copy, "clone", "--quiet", "--shared", "--bare", "--", repository, ".git")
        git(copy, "config", "core.bare", "false")
        git(copy, "read-tree", "HEAD")
        absent = git(copy, "ls-files", "-z", "--deleted")
        git(copy, "update-index", "--skip-worktree", "-z", "--stdin", stdin=absent)


def check_out(pin: PypiPin, folder: Path, downloader: net.Downloader) -> None:
    """Fetch the locked commit and its submodules, with the tags that versions are made from."""
    url, commit = pin.git or "", pin.commit or "HEAD"
    if not shutil.which("git"):
        raise SifkitError(f"{pin.label} comes from a git repository", hint="install git")
    if not url.startswith("file:"):
        downloader.require_network(f"fetch {pin.label}")
    variables = dict(downloader.network.variables)
    if url.startswith("http") and (login := downloader.authorization(url)):
        host = "/".join(url.split("/")[:3]).replace("'", "")
        earlier = os.environ.get("GIT_CONFIG_PARAMETERS", "")
        setting = f"'http.{host}/.extraHeader=Authorization: {login}'"
        variables["GIT_CONFIG_PARAMETERS"] = f"{earlier} {setting}".strip()
    folder.mkdir()
    try:
        git(folder, "clone", "--quiet", "--no-checkout", "--", url, ".", **variables)
        with suppress(process.CommandError):  # No branch may lead to it, as in a pull request.
            git(folder, "fetch", "--quiet", "origin", commit, **variables)
    except process.CommandError as error:
        raise SifkitError(
            f"cannot fetch {pin.label} from {url}: {error.output}", hint=net.hint_for(error.output)
        ) from None
    try:
        git(folder, "checkout", "--quiet", "--detach", commit, **variables)
    except process.CommandError as error:
        raise net.NotFoundError(
            f"cannot check out commit {commit} of {url}: {error.output}",
            hint="if its history was rewritten, lock again with --upgrade",
        ) from None
    if (folder / ".gitmodules").exists():
        git(folder, "submodule", "--quiet", "update", "--init", "--recursive", **variables)
