import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.support import s3
from tests.support.commands import run
from tests.support.relay import Relay
from tests.support.synthetic import write_image
from tests.support.tools import require_root

MB = 1_000_000
PACKAGES = {"base": 6 * MB, "idna": 70_000, "numpy": 11 * MB, "six": 4000, "torch": 24 * MB}


@dataclass
class Store:
    """A new bucket. The environment points sifkit at it through `relay`, and nowhere else."""

    server: s3.S3Server
    bucket: str
    relay: Relay

    @property
    def root(self):
        if self.server.scheme == "https":
            return f"lumio://{s3.PROJECT}/{self.bucket}"
        return f"s3://{self.bucket}"

    def objects(self):
        return self.server.objects(self.bucket)

    def uploads(self):
        return self.server.uploads(self.bucket)


@pytest.fixture(scope="session")
def ceph(tmp_path_factory):
    with s3.ceph(tmp_path_factory.mktemp("ceph")) as server:
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with s3.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def store(request, monkeypatch, tmp_path):
    """On Ceph, unless a test is parametrized with "minio"."""
    server = request.getfixturevalue(getattr(request, "param", "ceph"))
    with Relay(server.port) as relay:
        settings = {**server.environment(relay.port), "HOME": tmp_path, "HPCRUN_SITE": "lumi"}
        for name, value in settings.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, str(value))
        (tmp_path / "here").mkdir()
        monkeypatch.chdir(tmp_path / "here")
        yield Store(server, server.new_bucket(), relay)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Large enough for several parts."""
    return write_image(tmp_path_factory.mktemp("image") / "env.sif", PACKAGES)


@pytest.fixture(scope="session")
def changed_image(tmp_path_factory):
    """The same with one small package more, which shifts those after it, and signed."""
    packages = dict(sorted({**PACKAGES, "rich": 100_000}.items()))
    path = tmp_path_factory.mktemp("changed") / "env.sif"
    return write_image(path, packages, signature=b"signed")


@pytest.fixture
def small_image(tmp_path):
    def write(site="lumi", package="six", **options):
        path = tmp_path / f"{package}-{site}.sif"
        return write_image(path, {"base": 200_000, package: 50_000}, site=site, **options)

    return write


@pytest.fixture
def small_disk(tmp_path):
    """A file system that is too small for `small_image`."""
    require_root()
    (folder := tmp_path / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", folder)
    yield folder
    run("umount", "--lazy", folder)


@pytest.fixture
def kill_midway():
    """Run sifkit until `count` bytes have crossed the relay, then kill it as a crash would."""

    def kill(relay, count, *arguments):
        relay.take_count()
        relay.stall_after = count
        argv = [sys.executable, "-m", "sifkit", *map(str, arguments)]
        with subprocess.Popen(argv, start_new_session=True) as process:
            while not relay.stalled.wait(0.05):
                assert process.poll() is None
            os.killpg(process.pid, signal.SIGKILL)
        relay.recover()

    return kill
