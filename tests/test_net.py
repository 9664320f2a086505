import hashlib
import os

import pytest

from sifkit.core.errors import SifkitError
from sifkit.net import Downloader, NotFoundError
from tests.support.wheels import Index

CONTENT = bytes(range(256)) * 12000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFKIT_CACHE_DIR", str(tmp_path / "cache"))
    with Index(tmp_path / "www") as index:
        (index.folder / "file").write_bytes(CONTENT)
        yield index


def fetch(server, sha256=SHA256, name="file", **options):
    return Downloader(**options).fetch("the thing", lambda: f"{server.root}/{name}", sha256)


def test_a_dropped_connection_is_resumed(server):
    starts = []

    def send_a_part(handler):
        starts.append(start := int(handler.headers.get("Range", "bytes=0-")[6:-1]))
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", len(CONTENT) - start)
        handler.end_headers()
        handler.wfile.write(CONTENT[start : start + (1 << 20)])
        return True

    server.intercept = send_a_part
    assert fetch(server).read_bytes() == CONTENT
    assert starts == [0, 1 << 20, 2 << 20]


def test_the_cache_is_used_offline_and_repaired_online(server):
    path = fetch(server)
    assert fetch(server, offline=True) == path
    path.write_bytes(b"rot")
    with pytest.raises(SifkitError, match="cannot download the thing while offline"):
        fetch(server, offline=True)
    assert fetch(server).read_bytes() == CONTENT
    assert len(server.requests) == 2


def test_wrong_bytes_are_refused_and_not_kept(server, tmp_path):
    with pytest.raises(SifkitError, match=f"has SHA-256 {SHA256}, but 0+ was expected"):
        fetch(server, "0" * 64)
    assert os.listdir(tmp_path / "cache/downloads") == []


def test_a_missing_file_is_named_and_leaves_nothing(server, tmp_path):
    with pytest.raises(NotFoundError, match=r"the thing: .*/gone answers with HTTP 404"):
        fetch(server, name="gone")
    assert os.listdir(tmp_path / "cache/downloads") == []
