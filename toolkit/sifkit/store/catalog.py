"""What a bucket holds: its tags, and the parts that unfinished pushes left."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sifkit.core import progress
from sifkit.core.errors import FormatError
from sifkit.store.address import IMAGE_KEY, TAG_KEY, Address, Tag
from sifkit.store.bucket import Bucket
from sifkit.store.remote_file import RefusedError
from sifkit.store.transfer import JOBS, in_parallel
from sifkit.store.upload import UPLOAD_GONE, Upload

LONGEST_TAG = 4096


@dataclass(frozen=True, order=True)
class PublishedImage:
    name: str
    tag: str
    site: str
    size: int
    sha256: str
    pushed: str


@dataclass(frozen=True)
class Leftover:
    key: str
    size: int


def read_tag(bucket: Bucket, key: str) -> Tag:
    return Tag.read(bucket.read(key, LONGEST_TAG), f"{bucket.address.root}/{key}")


def list_images(location: str) -> list[PublishedImage]:
    """Every tagged image in a bucket, under a name or folder, or with one tag or hash."""
    address = Address.parse(location)
    reference = address.reference

    def describe(item: Any) -> PublishedImage | None:
        match = TAG_KEY.fullmatch(item["Key"])
        if not match or reference.tag not in (None, match["tag"]):
            return None
        try:
            tag = read_tag(bucket, item["Key"])
        except FormatError as error:
            progress.warn(str(error))
            return None
        pushed = f"{item['LastModified'].astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        return PublishedImage(
            match["name"], match["tag"], match["site"], tag.size, tag.sha256, pushed
        )

    with (
        Bucket(address) as bucket,
        in_parallel(describe, bucket.objects(reference.folder), JOBS) as entries,
    ):
        return sorted(e for e in entries if e and reference.sha256 in (None, e.sha256))


def clean(location: str, idle: timedelta, *, dry_run: bool = False) -> Sequence[Leftover]:
    """Drop the pushes that have made no progress for `idle`. Other tools' uploads are left."""
    address, dropped = Address.parse(location), []
    with Bucket(address) as bucket:
        # MinIO finds uploads by a whole key or none, so the prefix is applied here.
        for item in bucket.collect("list_multipart_uploads", "Uploads"):
            key = item["Key"]
            if not (key.startswith(address.reference.folder) and IMAGE_KEY.fullmatch(key)):
                continue
            upload = Upload(bucket, key, item["UploadId"])
            try:
                parts = upload.parts()
            except RefusedError as error:
                if error.code not in UPLOAD_GONE:
                    raise
                continue  # It has just finished or, on MinIO, belongs to another bucket.
            active = max([item["Initiated"], *(part["LastModified"] for part in parts)])
            if datetime.now(UTC) - active >= idle:
                if not dry_run:
                    upload.abort()
                dropped.append(Leftover(key, sum(part["Size"] for part in parts)))
    return dropped
