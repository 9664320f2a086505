"""List the tagged images in a bucket, and delete unfinished uploads."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sifkit.core import progress
from sifkit.core.errors import FormatError
from sifkit.store.address import IMAGE_KEY, TAG_KEY, Address, Tag
from sifkit.store.bucket import Bucket
from sifkit.store.remote_file import ignore_refusal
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
class UnfinishedUpload:
    key: str
    size: int


def read_tag(bucket: Bucket, key: str) -> Tag:
    return Tag.read(bucket.read(key, LONGEST_TAG), f"{bucket.address.root}/{key}")


def list_images(location: str) -> list[PublishedImage]:
    """The tagged images in a bucket. `location` may also name a folder, image, tag or hash."""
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
        return PublishedImage(**match.groupdict(), size=tag.size, sha256=tag.sha256, pushed=pushed)

    with (
        Bucket(address) as bucket,
        in_parallel(describe, bucket.objects(reference.folder), JOBS) as entries,
    ):
        return sorted(e for e in entries if e and reference.sha256 in (None, e.sha256))


def clean(location: str, idle: timedelta, *, dry_run: bool = False) -> Sequence[UnfinishedUpload]:
    """Delete sifkit's uploads that have made no progress for `idle`. Other tools' uploads stay."""
    address, deleted = Address.parse(location), []
    with Bucket(address) as bucket:
        # MinIO cannot list uploads by prefix, so they are filtered here.
        for item in bucket.collect("list_multipart_uploads", "Uploads"):
            key = item["Key"]
            if not (key.startswith(address.reference.folder) and IMAGE_KEY.fullmatch(key)):
                continue
            upload = Upload(bucket, key, item["UploadId"])
            # The upload may just have finished. MinIO also lists those of other buckets.
            with ignore_refusal(*UPLOAD_GONE):
                parts = upload.parts()
                active = max([item["Initiated"], *(part["LastModified"] for part in parts)])
                if datetime.now(UTC) - active >= idle:
                    if not dry_run:
                        upload.abort()
                    deleted.append(UnfinishedUpload(key, sum(part["Size"] for part in parts)))
    return deleted
