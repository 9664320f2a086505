"""Install sifkit as an ordinary user, and follow two pages with a real sshd and Slurm."""

import os
import shlex
import sys

import pytest
import yaml

from tests.docs.pages import steps
from tests.jobs.conftest import cluster
from tests.jobs.folder.laptop import write
from tests.support.commands import run
from tests.support.machine import LOGIN, as_user, give_to_user, machine
from tests.support.sshd import sshd
from tests.support.tools import ROOT
from tests.thin.conftest import LIST_IMAGE, base

__all__ = ["base", "cluster"]

pytestmark = pytest.mark.large

TRAIN = """\
import importlib.metadata, os, sys, torch
importlib.metadata.version("transformers")
print("lr", sys.argv[2], "on", os.environ["SLURM_GPUS_ON_NODE"], "GPU with torch", torch.VERSION)
"""


@pytest.fixture
def follow(package, cluster, shared_folder, become_user, tmp_path, monkeypatch):
    """Gives a function that runs a page's commands in order, and returns what they print."""
    laptop, home = tmp_path / "laptop", tmp_path / "home"
    laptop.mkdir()
    write(home / ".bash_profile", f"export SLURM_CONF={cluster.folder}/slurm.conf")
    for name, value in (LOGIN | {"HOME": str(laptop)}).items():
        monkeypatch.setenv(name, value)
    for name in ("SIFKIT_CACHE_DIR", "SIFKIT_CHECK_IMPORTS", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{laptop}/venv/bin:{os.defpath}")

    def shell(script, **env):
        return run("bash", "-ec", script, cwd=laptop, env=env).stdout

    def follow_page(page):
        """Only the laptop has internet, and only the cluster's network has the sshd."""
        script = "\n".join(code for code, _ in steps(page))
        before, job, after = script.partition("sifkit job")
        give_to_user(tmp_path)
        with machine(shared_folder), as_user():
            run(sys.executable, "-m", "venv", laptop / "venv")
            run("pip", "install", package)
            folder = shell(f"{before}\npwd").splitlines()[-1]
        become_user(cluster=cluster)
        with sshd(home) as server:

            def here(text):
                text = text.replace("me@lumi.csc.fi", server.host)
                return text.replace("/scratch/", f"{tmp_path}/scratch/")

            for config in laptop.glob(".config/sifkit/config.yaml"):
                config.write_text(here(config.read_text()))
            return shell(
                f"cd {shlex.quote(folder)}\n{here(job + after)}", RSYNC_RSH=server.command()
            )

    return follow_page


def test_the_walkthrough(follow):
    printed = follow((ROOT / "docs/walkthrough.md").read_text())
    assert "The slope is 2.0\n" in printed
    assert printed.endswith("\n2.0\n")


def test_the_readme(follow, base, tmp_path):
    """A stand-in takes the place of LUMI's torch image."""
    page = (ROOT / "README.md").read_text()
    page = page[page.index("Save this as") : page.index("To try it without a cluster")]
    run(*LIST_IMAGE, tmp_path / "images.json", base)
    image = {"with_torch": str(base), "without_torch": str(base)}
    image |= {"torch": "2.11.0", "python": "3.12", "rocm": "7.2"}
    recipe = {"extends": "lumi", "build": {"images": [image], "image_lists": ["images.json"]}}
    write(tmp_path / "lumi.yaml", yaml.safe_dump(recipe))
    write(tmp_path / "laptop/train.py", TRAIN)

    printed = follow(page.replace("--site lumi", f"--site {tmp_path}/lumi.yaml"))

    assert [line for line in printed.splitlines() if line.startswith("lr ")] == [
        f"lr {lr} on 1 GPU with torch 2.11.0+rocm7.2.lumi" for lr in ("0.1", "0.01")
    ]
