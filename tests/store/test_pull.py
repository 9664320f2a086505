import functools
import http.server
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sifkit.core.errors import SifkitError
from sifkit.core.files import sha256_file
from sifkit.store.download import BLOCK
from sifkit.store.pull import pull
from sifkit.store.push import push
from tests.support.commands import sifkit
from tests.support.servers import LOOPBACK
from tests.support.synthetic import flip_byte


@pytest.fixture
def plain_server(tmp_path, monkeypatch):
    """Serves `tmp_path`, and knows nothing of ranges."""
    monkeypatch.setenv("no_proxy", LOOPBACK)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


def test_a_killed_pull_leaves_the_old_image_and_resumes(store, image, kill_midway):
    address, target = f"{store.root}/train:v1", Path("train.sif")
    push(image, address)
    target.write_text("mounted by a job")
    with target.open() as mounted:
        kill_midway(store.relay, 1.2 * BLOCK, "pull", address, "-o", target, "--jobs", "1")
        assert target.read_text() == "mounted by a job"
        pull(address, target)
        assert mounted.read() == "mounted by a job"
    assert store.relay.take_count() < image.stat().st_size - 0.9 * BLOCK
    assert sha256_file(target) == sha256_file(image)
    assert os.listdir() == ["train.sif"]


@pytest.mark.parametrize("keep_metadata", [False, True])
def test_a_corrupt_object_is_refused_until_a_push_repairs_it(store, small_image, keep_metadata):
    image, address = small_image(), f"{store.root}/train:v1"
    sha256 = push(image, address).sha256
    content = bytearray(image.read_bytes())
    content[250_000] ^= 1
    store.server.client.put_object(
        Bucket=store.bucket,
        Key=f"train/sha256/{sha256}.sif",
        Body=content,
        Metadata={"sha256": sha256} if keep_metadata else {},
    )
    with pytest.raises(SifkitError, match=f"is corrupt: .* not {sha256}; the damage is in six$"):
        pull(address)
    assert os.listdir() == []
    push(image, address, force=keep_metadata)
    assert sha256_file(pull(address)) == sha256


def test_a_damaged_neighbour_costs_only_the_damaged_package(store, small_image):
    new = small_image()
    flip_byte(Path(shutil.copy(new, "old.sif")), 250_000)
    push(new, f"{store.root}/train:v2")
    store.relay.take_count()
    assert sha256_file(pull(f"{store.root}/train:v2")) == sha256_file(new)
    assert store.relay.take_count() < 200_000


def test_concurrent_pulls_of_one_file_both_succeed(store, small_image):
    sha256 = push(small_image(), f"{store.root}/train").sha256
    with ThreadPoolExecutor() as pool:
        paths = list(pool.map(pull, [f"{store.root}/train"] * 3))
    assert {sha256_file(path) for path in paths} == {sha256}
    assert os.listdir() == ["train-latest.sif"]


def test_a_tag_gives_each_site_its_own_image_and_a_pin_never_moves(store, small_image, monkeypatch):
    address = f"{store.root}/train:v1"
    hashes = {site: push(small_image(site), address).sha256 for site in ("lumi", "mn5")}
    assert sha256_file(pull(address)) == hashes["lumi"]
    assert sha256_file(pull(address, site="MN5")) == hashes["mn5"]
    monkeypatch.delenv("HPCRUN_SITE")
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "marenostrum5")
    assert sha256_file(pull(address)) == hashes["mn5"]

    moved = push(small_image("mn5", "idna"), address).sha256
    assert sha256_file(pull(address)) == moved
    assert sha256_file(pull(f"{store.root}/train@sha256:{hashes['mn5']}")) == hashes["mn5"]
    with pytest.raises(SifkitError, match=f"has SHA-256 {moved}"):
        pull(address, sha256=hashes["mn5"])


def test_a_lone_image_serves_unless_it_is_another_clusters(store, small_image, monkeypatch):
    push(small_image("local"), f"{store.root}/train:local")
    push(small_image("mn5"), f"{store.root}/train:cuda")
    assert pull(f"{store.root}/train:local").is_file()
    with pytest.raises(SifkitError, match="no image for the site 'lumi'") as failure:
        pull(f"{store.root}/train:cuda")
    assert "it has mn5" in failure.value.hint
    monkeypatch.setenv("HPCRUN_SITE", "local")
    assert pull(f"{store.root}/train:cuda").is_file()


def test_an_image_from_another_builder_serves_every_site(store, small_image):
    image = small_image(indexed=False)
    assert push(image, f"{store.root}/other:v1").site == "any"
    assert pull(f"{store.root}/other:v1", site="dtu").read_bytes() == image.read_bytes()


def test_what_is_missing_is_named(store, small_image):
    push(small_image(), f"{store.root}/train:v10")
    for source, output, message, hint in (
        ("train:v1", ".", "has no tag 'v1'", "did you mean 'v10'?"),
        ("trian:v10", ".", "no image named 'trian'", "sifkit ls"),
        (f"train@sha256:{'0' * 64}", ".", "there is no image", "sifkit ls"),
        ("train:v10", "no/such.sif", "cannot write no/such.sif", "choose a folder"),
        ("train:v10", os.devnull, "not a regular file", "name a file"),
    ):
        with pytest.raises(SifkitError, match=message) as failure:
            pull(f"{store.root}/{source}", Path(output))
        assert hint in failure.value.hint
    assert os.listdir() == []


def test_public_and_presigned_links_need_no_key(store, small_image, monkeypatch):
    first, second = small_image(), small_image(package="idna")
    public = push(first, f"{store.root}/train:v1", public=True).link
    signed = push(second, f"{store.root}/train:v2", link_seconds=60).link
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    Path.home().joinpath(".netrc").write_text("default login me password unrelated")

    assert pull(public).read_bytes() == first.read_bytes()
    by_tag = pull(f"{public.partition('/sha256/')[0]}:v1")
    assert (by_tag.name, by_tag.read_bytes()) == ("train-v1.sif", first.read_bytes())
    store.relay.take_count()
    assert pull(signed).read_bytes() == second.read_bytes()
    assert store.relay.take_count() < 200_000  # The base came from the first image.

    with pytest.raises(SifkitError, match="HTTP 403") as failure:
        pull(public.replace(sha256_file(first), sha256_file(second)))
    assert "not public" in failure.value.hint
    result = sifkit("pull", signed.replace("Expires=60", "Expires=1"), status=1)
    assert "has expired" in result.stderr
    assert "Signature=" not in result.stderr


def test_a_plain_link_is_checked_against_the_hash_that_is_given(
    plain_server, small_image, tmp_path
):
    image, target = small_image(), tmp_path / "pulled.sif"
    link = f"{plain_server}/{image.name}"
    with pytest.raises(SifkitError, match="is corrupt"):
        pull(f"{link}#sha256={'0' * 64}", target)
    assert not target.exists()
    assert pull(link, target, sha256=sha256_file(image)).read_bytes() == image.read_bytes()


def test_a_link_with_no_hash_is_checked_against_the_images_index(
    plain_server, small_image, tmp_path, capsys
):
    image, target = small_image(), tmp_path / "pulled.sif"
    assert pull(f"{plain_server}/{image.name}", target).read_bytes() == image.read_bytes()
    assert "names no hash" in capsys.readouterr().err
    flip_byte(image, 250_000)
    with pytest.raises(SifkitError, match="the damage is in six"):
        pull(f"{plain_server}/{image.name}", target)
    with pytest.raises(SifkitError, match="is not a SIF image"):
        pull(f"{plain_server}/", target)  # A web page.


@pytest.mark.parametrize("status", [0, 1], ids=["lustre", "another-file-system"])
def test_striping_is_set_before_the_file_exists(store, small_image, tmp_path, monkeypatch, status):
    lfs = tmp_path / "lfs"
    lfs.write_text(f'#!/bin/sh\n{{ echo "$@"; ls "$6"; }} > {tmp_path}/asked\nexit {status}\n')
    lfs.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    push(small_image(), f"{store.root}/train:v1")
    assert pull(f"{store.root}/train:v1").is_file()
    command, *present = (tmp_path / "asked").read_text().splitlines()
    assert command.startswith(f"setstripe --stripe-count 8 --stripe-size 4M {Path.cwd()}/.train-v1")
    assert present == ["journal"]
