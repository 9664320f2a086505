"""Send a file as a multipart upload. Parts that the server already has are copied there.

The server's list of parts is the only state, so any machine can resume an upload.
"""

import base64
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sifkit.core import progress
from sifkit.core.errors import SifkitError
from sifkit.core.files import read_range
from sifkit.store.bucket import Bucket
from sifkit.store.delta import Span
from sifkit.store.remote_file import RefusedError, ignore_refusal
from sifkit.store.transfer import RangeReader, in_parallel

UPLOAD_GONE = ("NoSuchUpload", "InvalidPart")  # Another process finished or deleted the upload.


class Upload:
    """An upload of `key`, which is in progress on the server."""

    def __init__(self, bucket: Bucket, key: str, identifier: str) -> None:
        self.bucket, self.key, self.identifier = bucket, key, identifier

    @classmethod
    def start(cls, bucket: Bucket, key: str, sha256: str) -> "Upload":
        reply = bucket.call(
            "create_multipart_upload",
            Key=key,
            Metadata={"sha256": sha256},
            ContentType="application/octet-stream",
        )
        return cls(bucket, key, reply["UploadId"])

    @classmethod
    def unfinished(cls, bucket: Bucket, key: str) -> "Upload | None":
        try:
            uploads = bucket.collect("list_multipart_uploads", "Uploads", Prefix=key)
        except RefusedError:  # A key may be allowed to write but not to list uploads.
            return None
        found = [upload for upload in uploads if upload["Key"] == key]
        newest = max(found, key=lambda upload: upload["Initiated"], default=None)
        return cls(bucket, key, newest["UploadId"]) if newest else None

    def parts(self) -> Any:
        return self.bucket.collect("list_parts", "Parts", Key=self.key, UploadId=self.identifier)

    def send(self, descriptor: int, plan: Sequence[Span], jobs: int) -> tuple[list[str], int]:
        """Upload or copy every part. Return their ETags and the number of bytes that were sent."""
        present = {part["PartNumber"]: part["ETag"] for part in self.parts()}

        def place(number: int) -> tuple[str, int]:
            span = plan[number - 1]
            md5 = hashlib.md5(usedforsecurity=False)
            for data in read_range(descriptor, span.offset, span.size):
                md5.update(data)
            # A part's ETag is its MD5, so an old or copied part is checked without reading it.
            etag, sent = f'"{md5.hexdigest()}"', 0
            is_present = _same_etag(present.get(number), etag)
            if not (is_present or _same_etag(self._copy(number, span), etag)):
                etag = self._call(
                    "upload_part",
                    PartNumber=number,
                    Body=_stream(descriptor, span),
                    ContentLength=span.size,
                    ContentMD5=base64.b64encode(md5.digest()).decode(),
                )["ETag"]
                sent = span.size
            advance(span.size)
            return etag, sent

        with (
            progress.task(f"Pushing to {self.bucket.address}", plan[-1].end) as advance,
            in_parallel(place, range(1, len(plan) + 1), jobs) as results,
        ):
            etags, amounts = zip(*results, strict=True)
        return list(etags), sum(amounts)

    def complete(self, etags: Sequence[str]) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]
        self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})

    def abort(self) -> None:
        with ignore_refusal(*UPLOAD_GONE):
            self._call("abort_multipart_upload")

    def _copy(self, number: int, span: Span) -> str | None:
        if span.seed:
            with suppress(RefusedError):  # The seed may be gone, or the store may not copy.
                reply = self._call(
                    "upload_part_copy",
                    PartNumber=number,
                    CopySource={"Bucket": self.bucket.name, "Key": span.seed},
                    CopySourceRange=f"bytes={span.seed_offset}-{span.seed_offset + span.size - 1}",
                )
                return str(reply["CopyPartResult"]["ETag"])
        return None

    def _call(self, operation: str, **arguments: object) -> Any:
        return self.bucket.call(operation, Key=self.key, UploadId=self.identifier, **arguments)


def _same_etag(theirs: str | None, ours: str) -> bool:
    return theirs is not None and theirs.strip('"') == ours.strip('"')  # Ceph may omit the quotes.


def _stream(descriptor: int, span: Span) -> RangeReader:
    """A span of an open file, read in pieces so that a whole part is never in memory."""

    def read_at(offset: int, size: int) -> bytes:
        data = os.pread(descriptor, size, span.offset + offset)
        if len(data) < size:
            raise SifkitError("the image shrank while it was being pushed", hint="push it again")
        return data

    return RangeReader(span.size, read_at)
