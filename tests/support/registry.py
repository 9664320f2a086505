"""Docker's own registry on loopback, and a way to put images in it."""

import gzip
import hashlib
import json
from contextlib import contextmanager
from dataclasses import dataclass

import requests
import yaml
import zstandard

from tests.support.servers import LOOPBACK, daemon, free_ports
from tests.support.tools import require

OCI = "application/vnd.oci.image"
COMPRESSORS = {
    "": bytes,
    "+gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "+zstd": zstandard.compress,
}


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@contextmanager
def serve(folder, storage, **settings):
    """Yield the registry's `host:port`. Several may serve one `storage`, each on its own terms."""
    [port] = free_ports(1)
    configuration = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        **settings,
        "http": {"addr": f"{LOOPBACK}:{port}", **settings.get("http", {})},
    }
    (path := folder / f"registry-{port}.yml").write_text(yaml.safe_dump(configuration))
    with daemon(require("docker-registry"), "serve", path, log=path.with_suffix(".log"), port=port):
        yield f"{LOOPBACK}:{port}"


@dataclass
class Registry:
    host: str
    storage: object

    def push(self, name, layers, *, env=(), compression="+gzip", architecture="amd64"):
        """Store tar archives as the image `name`, and return its full reference."""
        self.put_image(name, layers, env, compression, architecture)
        return f"{self.host}/{name}"

    def put_image(self, name, layers, env=(), compression="+gzip", architecture="amd64"):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]}
        history = [{"created": "2000-01-01T00:00:00Z"}] * len(layers)
        settings = {"config": {"Env": list(env)}, "rootfs": rootfs, "history": history}
        configuration = json.dumps(platform | settings)
        blobs = [COMPRESSORS[compression](layer) for layer in layers]
        descriptor = self.put_manifest(
            name,
            f"{OCI}.manifest.v1+json",
            config=self.put_blob(name, f"{OCI}.config.v1+json", configuration.encode()),
            layers=[self.put_blob(name, f"{OCI}.layer.v1.tar{compression}", b) for b in blobs],
        )
        return {**descriptor, "platform": platform}

    def put_manifest(self, name, media_type, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        url = f"{self._url(name)}/manifests/{name.partition(':')[2] or 'latest'}"
        reply = requests.put(url, content, headers={"Content-Type": media_type})
        assert reply.ok, reply.text
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def put_blob(self, name, media_type, content):
        upload = requests.post(f"{self._url(name)}/blobs/uploads/").headers["Location"]
        requests.put(upload, content, params={"digest": digest_of(content)}).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _url(self, name):
        return f"http://{self.host}/v2/{name.partition(':')[0]}"
