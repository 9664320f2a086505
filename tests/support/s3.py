"""Real S3 servers: Ceph's RGW over TLS, which is the software behind LUMI-O, and MinIO."""

import os
import secrets
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.commands import run
from tests.support.servers import LOOPBACK, daemon, free_ports
from tests.support.tools import require

PROJECT = "465000001"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"

CEPH_CONF = """\
[global]
fsid = {fsid}
mon_host = v2:{host}:{monitor}
public_addr = {host}
cluster_addr = {host}
ms_bind_msgr1 = false
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_mon_client_mode = crc
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_file =
mon_cluster_log_file =
mon_data = {folder}/mon
mon_data_avail_crit = 0
paxos_propose_interval = 0.02
paxos_min_wait = 0.01
osd_data = {folder}/osd
osd_objectstore = memstore
memstore_device_bytes = 64G
osd_pool_default_size = 1
osd_pool_default_pg_num = 1
osd_pool_default_pgp_num = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
rgw_data = {folder}
rgw_frontends = beast ssl_endpoint={host}:{port} ssl_certificate={folder}/server.pem
# Short pages, so that every listing has to follow the continuation tokens.
rgw_max_listing_results = 4
"""


@dataclass
class S3Server:
    scheme: str
    port: int
    folder: Path

    @property
    def endpoint(self):
        return f"{self.scheme}://{LOOPBACK}:{self.port}"

    @property
    def certificate(self):
        return str(self.folder / "ca.pem") if self.scheme == "https" else None

    @cached_property
    def client(self):
        """A client that shares nothing with sifkit's."""
        return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.endpoint,
            verify=self.certificate,
            config=Config(proxies={}, request_checksum_calculation="when_required"),
        )

    def new_bucket(self):
        name = f"images-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return name

    def objects(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def uploads(self, bucket):
        return self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])

    def environment(self, port=None):
        """Variables that point a client here, or at a relay on `port`, and nowhere else."""
        theirs = (name for name in os.environ if name.startswith(("AWS_", "LUMIO_", "RCLONE_")))
        return {
            **dict.fromkeys(theirs),
            **dict.fromkeys(("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), self.certificate),
            **dict.fromkeys(("CURL_CA_BUNDLE", "SSL_CERT_FILE"), self.certificate),
            "HOME": self.folder / "home",
            "XDG_CONFIG_HOME": None,
            "no_proxy": LOOPBACK,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"{self.scheme}://{LOOPBACK}:{port or self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    def write_rclone_settings(self, home):
        """As `lumio-conf` leaves them."""
        path = home / ".config/rclone/rclone.conf"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"[lumi-{PROJECT}-private]\ntype = s3\nprovider = Ceph\nenv_auth = false\n"
            f"access_key_id = {ACCESS_KEY}\nsecret_access_key = {SECRET_KEY}\n"
            f"endpoint = {self.endpoint}\nacl = private\nproject_id = {PROJECT}\n"
            "max_upload_parts = 1000\n"
        )

    def admin(self, *arguments):
        run(require("radosgw-admin"), "-c", self.folder / "ceph.conf", *arguments)


@contextmanager
def ceph(folder):
    """One monitor, one disk in memory and a gateway. As on LUMI-O, the project is a tenant."""
    monitor, port = free_ports(2)
    fsid, conf = uuid.uuid4(), folder / "ceph.conf"
    (folder / "osd").mkdir(parents=True)
    conf.write_text(
        CEPH_CONF.format(fsid=fsid, host=LOOPBACK, monitor=monitor, port=port, folder=folder)
    )
    make_certificate(folder)
    mon = (require("ceph-mon"), "-c", conf, "-i", "a")
    osd = (require("ceph-osd"), "-c", conf, "-i", "0", "--osd-uuid", fsid)
    run(
        require("monmaptool"), "--create", "--fsid", fsid,
        "--addv", "a", f"[v2:{LOOPBACK}:{monitor}]", folder / "monmap",
    )  # fmt: skip
    run(*mon, "--mkfs", "--monmap", folder / "monmap")
    with ExitStack() as stack:
        stack.enter_context(daemon(*mon, "-d", log=folder / "mon.log", port=monitor))
        run(require("ceph"), "-c", conf, "osd", "new", fsid)
        run(*osd, "--mkfs")
        stack.enter_context(daemon(*osd, "-d", log=folder / "osd.log"))
        gateway = (require("radosgw"), "-c", conf, "-d")
        stack.enter_context(daemon(*gateway, log=folder / "rgw.log", port=port))
        server = S3Server("https", port, folder)
        server.admin(
            "user", "create", "--tenant", PROJECT, "--uid", PROJECT, "--display-name", PROJECT,
            "--access-key", ACCESS_KEY, "--secret", SECRET_KEY,
        )  # fmt: skip
        stack.callback(server.client.close)
        yield server


@contextmanager
def minio(folder):
    (port,) = free_ports(1)
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
    }
    argv = (require("minio", "utilities"), "server", "--address", f"{LOOPBACK}:{port}")
    with daemon(*argv, folder / "data", log=folder / "minio.log", port=port, env=settings):
        server = S3Server("http", port, folder)
        wait_until_ready(server)
        yield server
        server.client.close()


def wait_until_ready(server):
    for _ in range(100):
        try:
            return server.client.list_buckets()
        except ClientError:
            time.sleep(0.2)
    return server.client.list_buckets()


def make_certificate(folder):
    run(
        require("openssl"), "req", "-x509", "-nodes", "-days", "2",
        "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
        "-subj", "/CN=test", "-addext", f"subjectAltName=IP:{LOOPBACK}",
        "-keyout", folder / "key.pem", "-out", folder / "ca.pem",
    )  # fmt: skip
    pieces = [(folder / name).read_text() for name in ("ca.pem", "key.pem")]
    (folder / "server.pem").write_text("".join(pieces))
