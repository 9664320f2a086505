"""The result of a push: where the image is, and commands that fetch it without sifkit."""

import shlex
from dataclasses import asdict, dataclass
from typing import Self

from sifkit.core.progress import human_size
from sifkit.store.address import Address
from sifkit.store.bucket import Bucket


@dataclass(frozen=True)
class Download:
    sha256: str
    link: str | None  # None if the object can only be read with a key.
    command: str

    @classmethod
    def of(
        cls, bucket: Bucket, key: str, name: str, sha256: str, public: bool, seconds: int | None
    ) -> Self:
        link = bucket.public_link(key) if public else None
        link = bucket.signed_link(key, seconds) if seconds else link
        partial = f"{name}.part"  # A job may have an earlier file of that name mounted.
        if link:
            fetch = ["curl", "-fL", "--retry", "5", "-o", partial, link]
        elif project := bucket.credentials.project:
            fetch = ["rclone", "copyto", f"lumi-{project}-private:{bucket.name}/{key}", partial]
        else:
            remote = f':s3,provider=Other,env_auth,endpoint="{bucket.endpoint}"'
            fetch = ["rclone", "copyto", f"{remote}:{bucket.name}/{key}", partial]
        steps = (
            shlex.join(fetch),
            f"echo '{sha256}  {partial}' | sha256sum -c",
            f"mv {partial} {name}",
        )
        return cls(sha256, link, " && ".join(steps))


@dataclass(frozen=True)
class Receipt:
    address: Address
    site: str
    size: int
    sent: int
    image: Download
    launcher: Download

    def __str__(self) -> str:
        """A shell script."""
        return (
            f"# {self.address} for {self.site}, {human_size(self.size)}\n"
            f"sifkit pull {self.address.pinned(self.image.sha256)}\n"
            f"# Without sifkit:\n{self.image.command}\n"
            f"{self.launcher.command} && chmod +x hpcrun"
        )

    def dump(self) -> dict[str, object]:
        return {
            "version": 1,
            "address": str(self.address),
            "pinned": str(self.address.pinned(self.image.sha256)),
            "site": self.site,
            "size": self.size,
            "sent": self.sent,
            **asdict(self.image),
            "launcher": asdict(self.launcher),
        }
