import json
import os
from pathlib import Path

import pytest

from sifkit.core.errors import SifkitError
from sifkit.core.files import sha256_file
from sifkit.sites.launcher import launcher_script
from sifkit.store.ssh import push
from tests.support.commands import sifkit
from tests.support.relay import Relay
from tests.support.sshd import sshd
from tests.support.synthetic import write_image

PACKAGES = {"base": 6_000_000, "torch": 10_000_000}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


def test_a_push_resumes_and_then_moves_only_what_changed(server, relay, tmp_path, kill_midway):
    first = write_image(tmp_path / "v1.sif", PACKAGES)
    second = write_image(tmp_path / "v2.sif", {"rich": 50_000, **PACKAGES})
    far, ssh, size = tmp_path / "far", server.command(relay.port), first.stat().st_size
    destination = f"{server.host}:{far}/"

    kill_midway(relay, size * 0.8, "push", first, destination, "--ssh", ssh)
    assert not (far / "v1.sif").exists()
    result = sifkit("push", first, destination, "--json", env={"RSYNC_RSH": ssh})
    assert relay.take_count() < size * 0.4
    assert sha256_file(far / "v1.sif") == json.loads(result.stdout)["sha256"] == sha256_file(first)

    with (far / "v1.sif").open("rb") as mounted:
        push(second, f"{destination}v1.sif", ssh)
        assert mounted.read() == first.read_bytes()
    assert relay.take_count() < size * 0.03
    assert sha256_file(far / "v1.sif") == sha256_file(second)

    push(second, destination, ssh)  # Under a new name, from its neighbour.
    assert relay.take_count() < size * 0.03
    inode = (far / "v2.sif").stat().st_ino
    push(second, destination, ssh)
    assert (far / "v2.sif").stat().st_ino == inode
    assert sorted(os.listdir(far)) == ["hpcrun", "v1.sif", "v2.sif"]
    assert (far / "hpcrun").read_text() == launcher_script()
    assert os.access(far / "hpcrun", os.X_OK)


def test_an_odd_path_stays_text_and_a_lost_connection_is_retried(server, relay, small_image):
    image, name = small_image(), "it's $(id) [a]*/-x `y`.sif"
    relay.cuts = [200_000]
    pushed = push(image, f"{server.host}:~/{name}", server.command(relay.port))
    assert relay.cuts == []
    assert pushed.path == str(server.folder / name)
    assert Path(pushed.path).read_bytes() == image.read_bytes()


def test_the_far_end_checks_the_hash(server, small_image, tmp_path):
    faulty = server.folder / "bin/rsync"  # A disk that loses the last byte.
    faulty.parent.mkdir()
    faulty.write_text(f'#!/bin/sh\n/usr/bin/rsync "$@"\ntruncate -s -1 {tmp_path}/far/.*-*/image')
    faulty.chmod(0o755)
    try:
        with pytest.raises(SifkitError, match="the copy there has another hash"):
            push(small_image(), f"{server.host}:{tmp_path}/far/", server.command())
    finally:
        faulty.unlink()
    assert os.listdir(tmp_path / "far") == []


def test_a_refusal_is_passed_on(server, small_image):
    image = small_image()
    with pytest.raises(SifkitError, match=r"cannot push to .*Not a directory"):
        push(image, f"{server.host}:{image}/below/", server.command())


@pytest.mark.parametrize("destination", ["images/train", "-oOption=x:path", "@:", ""])
def test_a_destination_that_is_no_host_is_refused(small_image, destination):
    with pytest.raises(SifkitError, match="neither a store nor a host"):
        push(small_image(), destination, "false")
