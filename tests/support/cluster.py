"""What differs on a cluster's file system: flock, other hosts and other users."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import run
from tests.support.tools import require, require_root

with_each_flock = pytest.mark.parametrize("flock", ["missing", "node-local", "nfs"])
PROJECT_GROUP = 60000


def flock_variables(behaviour, folder):
    """The variables that change flock, as cluster_flock.c describes. It is compiled in `folder`."""
    library, source = folder / "cluster_flock.so", Path(__file__).with_name("cluster_flock.c")
    run(require("gcc"), "-shared", "-fPIC", "-o", library, source)
    return {"LD_PRELOAD": str(library), "FLOCK_BEHAVIOUR": behaviour}


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def on_another_host():
    require_root()
    return [require("unshare"), "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"]


def as_member(user):
    """Run as a member of a project. It may read all files, because Python may be in root's home."""
    require_root()
    may_read = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    identity = [f"--reuid={user}", f"--regid={user}", f"--groups={PROJECT_GROUP}"]
    keep_for_access_checks = "--securebits=+no_setuid_fixup"
    with_umask = ["sh", "-c", 'umask 002 && exec "$@"', "sh"]
    return [require("setpriv"), *identity, *may_read, keep_for_access_checks, *with_umask]


@contextmanager
def paused(code, *arguments, prefix=()):
    """Run Python code until it calls `pause()`, and kill it when the block ends."""
    code = f"import sys\ndef pause(): print('paused', flush=True); sys.stdin.read()\n{code}"
    argv = [*prefix, sys.executable, "-c", code, *arguments]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"paused\n"
            yield process
        finally:
            process.kill()
