"""Faults between sifkit and a store. A plain server stands in for S3, so that it can misbehave."""

import hashlib
import json
import os
import threading
from pathlib import Path

import pytest

from sifkit.core.errors import SifkitError
from sifkit.core.files import sha256_file
from sifkit.store import bucket
from sifkit.store.pull import pull
from sifkit.store.push import push
from tests.support.in_process import sifkit
from tests.support.wheels import Index

TAG = "train/tags/v1/lumi.json"
LISTING = f"<ListBucketResult><Contents><Key>{TAG}</Key></Contents></ListBucketResult>"


class FaultyStore:
    """Serves one tagged image. `faults` lists what happens to the next replies for each part."""

    def __init__(self, server, image):
        self.url, self.image, self.closed = server.root, image.read_bytes(), threading.Event()
        self.tag = json.dumps({"version": 1, "sha256": sha256_file(image), "size": len(self.image)})
        self.faults = {"listing": [], "tag": [], "image": []}
        server.intercept = self.answer

    def answer(self, handler):
        part = "tag" if TAG in handler.path else "image" if ".sif" in handler.path else "listing"
        content = {"tag": self.tag.encode(), "image": self.image, "listing": LISTING.encode()}[part]
        headers = {"x-amz-meta-sha256": hashlib.sha256(content).hexdigest()}
        fault = self.faults[part].pop(0) if self.faults[part] else None
        if fault == "stall":
            self.closed.wait(60)
            return True
        if fault == "login page":
            content, headers = (
                b'<html><input type="password"/></html>',
                {"Content-Type": "text/html"},
            )
        if isinstance(fault, int):
            content = content[:fault] + bytes([content[fault] ^ 1]) + content[fault + 1 :]
        handler.send_response(200)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(content[:30] if fault == "cut" else content)
        return True


@pytest.fixture
def faulty(tmp_path, monkeypatch, small_image):
    monkeypatch.setattr("sifkit.net.retry.FIRST_WAIT", 0.001)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with Index(tmp_path / "www") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.root)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "access")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HPCRUN_SITE", "lumi")
        store = FaultyStore(server, small_image())
        yield store
        store.closed.set()


@pytest.fixture(params=["with a key", "public"])
def address(request, faulty):
    return f"{faulty.url if request.param == 'public' else 's3:/'}/images/train:v1"


@pytest.mark.parametrize("fault", ["cut", 40], ids=["cut", "flipped"])
def test_a_damaged_reply_for_a_tag_is_fetched_again(faulty, address, fault):
    faulty.faults["tag"] = [fault]
    assert "Trying again" in sifkit("pull", address).stderr
    assert Path("train-v1.sif").read_bytes() == faulty.image


def test_a_stalled_request_is_reported_and_retried(faulty, address, monkeypatch):
    assert bucket.CONFIG.read_timeout < 60
    monkeypatch.setattr(bucket, "CONFIG", bucket.CONFIG.merge(bucket.Config(read_timeout=1)))
    monkeypatch.setattr("sifkit.net.download.TIMEOUT", (15, 1))
    monkeypatch.setattr("sifkit.core.progress.SECONDS_BETWEEN_LINES", 0.05)
    faulty.faults["tag"] = ["stall"]
    messages = sifkit("pull", address).stderr
    assert f"Waiting for {faulty.url}" in messages.partition("Trying again")[0]
    assert Path("train-v1.sif").read_bytes() == faulty.image


def test_bits_that_flip_in_transit_are_not_blamed_on_the_store(faulty, address):
    faulty.faults["image"] = [None, 100_000, 100_001, 100_002]  # The first only opens the file.
    error = sifkit("pull", address, status=1).stderr
    assert "--force" not in error
    assert "each time in another way" in error
    assert os.listdir() == []
    faulty.faults["image"] = [None, 100_000, 100_001]
    assert pull(address).read_bytes() == faulty.image


@pytest.mark.parametrize("part", ["listing", "image"])
def test_a_login_page_is_named(faulty, part):
    faulty.faults[part] = ["login page"] * 9
    with pytest.raises(SifkitError, match="answers with a login page"):
        pull("s3://images/train:v1")


def test_a_disk_that_fills_up_during_a_pull_is_named(faulty, address, small_disk, monkeypatch):
    monkeypatch.setattr("sifkit.store.download._require_space", lambda *_: None)  # As with a quota.
    with pytest.raises(SifkitError, match=r"train-v1\.sif: No space left") as failure:
        pull(address, small_disk)
    assert "another folder with -o" in failure.value.hint


@pytest.mark.parametrize("store", ["ceph", "minio"], indirect=True)
def test_a_bit_that_flips_during_an_upload_is_sent_again(store, small_image, capsys):
    store.relay.flips = [150_000]
    pushed = push(image := small_image(), f"{store.root}/train")
    messages = capsys.readouterr().err
    assert "Trying again" in messages
    assert pull(pushed.address, Path("copy.sif")).read_bytes() == image.read_bytes()
