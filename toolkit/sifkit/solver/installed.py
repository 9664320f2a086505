"""Show pip what conda or the base supplies, as wheels that hold nothing but their metadata."""

import re
import zipfile
from email.parser import HeaderParser
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from sifkit.context import BuildContext
from sifkit.core import cache
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.archive import CondaArchive
from sifkit.packages.fetcher import PackageFetcher

METADATA_PATH = re.compile(
    r"(lib/python[^/]+/)?site-packages/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)"
)


class InstalledDistribution(NamedTuple):
    name: str
    version: str
    metadata: str
    provider: str  # The conda package, or "" for the base.
    fixed: bool = True  # If not, pip may bring another version, which then takes its place.

    @property
    def fact(self) -> str:
        return f"{'conda' if self.provider else 'the base'} supplies {self.name} {self.version}"

    def write_wheel(self, folder: Path) -> Path:
        """Its own needs are met already, so only those of its extras are declared."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        headers = HeaderParser().parsestr(self.metadata)
        lines = [
            "Metadata-Version: 2.1",
            f"Name: {self.name}",
            f"Version: {self.version}",
            *(f"Provides-Extra: {extra}" for extra in headers.get_all("Provides-Extra", ())),
            *(f"Requires-Dist: {r}" for r in headers.get_all("Requires-Dist", ()) if _is_extra(r)),
        ]
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return path


def describe(
    metadata: str, provider: str = "", provider_version: str = ""
) -> InstalledDistribution | None:
    """None for a distribution whose name or version pip could not understand either."""
    headers = HeaderParser().parsestr(metadata)
    version = headers.get("Version", "")
    if re.fullmatch(r"0(\.0)*(\+.*)?", version):  # Built outside its repository.
        version = provider_version or version
    try:
        name = canonicalize_name(headers.get("Name", ""), validate=True)
        return InstalledDistribution(name, str(Version(version)), metadata, provider)
    except (InvalidVersion, ValueError):
        return None


def supplied_by(pin: CondaPin, context: BuildContext) -> list[InstalledDistribution]:
    texts = cache.memo(cache.key("metadata", pin.sha256), partial(_read_metadata, pin, context))
    return [found for text in texts if (found := describe(text, pin.name, pin.version))]


def _read_metadata(pin: CondaPin, context: BuildContext) -> list[str]:
    archive, texts = CondaArchive(PackageFetcher(context).conda(pin)), []
    expected = sum(1 for path in archive.sizes if METADATA_PATH.fullmatch(path))
    for member, content in archive.members() if expected or not archive.sizes else ():
        if content and METADATA_PATH.fullmatch(member.name):
            texts.append(content.read().decode(errors="replace").partition("\n\n")[0])
            if len(texts) == expected:
                break
    return texts


def _is_extra(requirement: str) -> bool:
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return False
    return "extra ==" in str(parsed.marker) and not parsed.url
