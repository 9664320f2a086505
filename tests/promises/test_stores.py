"""Today's code reads and adds to what an earlier release pushed to a bucket or a host."""

import filecmp
import json
import os

import pytest

from tests.promises.compare import assert_keeps_keys, assert_keeps_values
from tests.support import s3
from tests.support.in_process import sifkit
from tests.support.sshd import sshd


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    with s3.minio(tmp_path) as server:
        for name, value in server.environment().items():
            monkeypatch.delenv(name, raising=False)
            if value is not None:
                monkeypatch.setenv(name, str(value))
        yield f"s3://{server.new_bucket()}"


def test_its_bucket_is_listed_pulled_and_pushed_to(release, small_image, bucket, tmp_path):
    tag, pulled = f"{bucket}/study:v1", tmp_path / "pulled.sif"
    push = "push", small_image, tag, "--link", "1h", "--json", "--site"
    old = release.sifkit(*push, "lumi").stdout
    listing = release.sifkit("ls", bucket, "--json").stdout
    assert_keeps_values(listing, sifkit("ls", bucket, "--json").stdout)

    new = sifkit(*push, "mn5").stdout
    assert_keeps_keys(old, new)
    assert json.loads(new)["sent"] < small_image.stat().st_size // 2  # It has the image already.

    receipt = json.loads(old)
    for source in ([tag, "--site", "lumi"], [receipt["pinned"]], [receipt["link"]]):
        assert sifkit("pull", *source, "-o", pulled).stdout == f"{pulled}\n"
        assert filecmp.cmp(pulled, small_image, shallow=False)
        pulled.unlink()


def test_its_push_to_a_host_is_brought_up_to_date(release, small_image, tmp_path):
    far = tmp_path / "far"
    with sshd(tmp_path) as server:
        push = "push", small_image, f"{server.host}:{far}/", "--json"
        old = release.sifkit(*push, env={"RSYNC_RSH": server.command()}).stdout
        names = set(os.listdir(far))
        assert_keeps_keys(old, sifkit(*push, env={"RSYNC_RSH": server.command()}).stdout)
    assert filecmp.cmp(far / small_image.name, small_image, shallow=False)
    assert names <= set(os.listdir(far))


def test_its_pack_is_pushed_and_pulled(release, bucket, tmp_path):
    (tmp_path / "table").mkdir()
    (tmp_path / "table/rows").write_text("1,2\n")
    release.sifkit("pack", tmp_path / "table", "-o", pack := tmp_path / "data.sqsh")
    sifkit("push", pack, f"{bucket}/data:v1")
    sifkit("pull", f"{bucket}/data:v1", "-o", tmp_path)
    assert filecmp.cmp(tmp_path / "data-v1.sqsh", pack, shallow=False)
