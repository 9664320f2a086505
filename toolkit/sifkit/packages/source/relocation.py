"""Take the build host's paths out of a wheel: run paths, shebangs and recorded settings."""

import hashlib
import io
import re
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from installer.records import Hash, RecordEntry
from installer.utils import Scheme, construct_record_file

from sifkit.packages.archive import Placeholder
from sifkit.packages.conda import relocate
from sifkit.packages.prefix import ENVIRONMENT

RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
PACKED = (b"PK\3\4", b"\x1f\x8b")  # Their checksums would no longer hold.


def relocate_wheel(wheel: Path, staged: Sequence[str], output: BinaryIO) -> None:
    """Write `wheel` with the image's environment in the place of each of the `staged` paths."""
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(output, "w") as new:
        [record] = filter(RECORD.fullmatch, old.namelist())
        entries = [RecordEntry(record, None, None)]
        for member in old.infolist():
            if member.is_dir() or member.filename == record:
                continue
            content = _rewrite(old.read(member), staged)
            new.writestr(member, content, compresslevel=1)
            digest = urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            entries.append(RecordEntry(member.filename, Hash("sha256", digest), len(content)))
        with construct_record_file((Scheme("purelib"), entry) for entry in entries) as text:
            new.writestr(record, text.read())


def _rewrite(content: bytes, staged: Sequence[str]) -> bytes:
    for path in map(str.encode, staged):
        if path in content and not content.startswith(PACKED):
            placeholder = Placeholder(path, binary=b"\0" in content)
            content = b"".join(relocate(io.BytesIO(content), placeholder, ENVIRONMENT.encode()))
    return content
