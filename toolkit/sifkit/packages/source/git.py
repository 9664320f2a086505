"""Fetch a package's source from a git repository."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sifkit import net
from sifkit.core import process
from sifkit.core.errors import SifkitError
from sifkit.lockfile.pins import PypiPin
from sifkit.lockfile.repository import git


def check_out(pin: PypiPin, folder: Path, downloader: net.Downloader) -> None:
    """Fetch the locked commit and its submodules, with the tags, which may give the version."""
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
        with suppress(process.CommandError):  # A pull request's commit is on no branch.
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
