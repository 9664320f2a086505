"""What an image holds, for `sifkit inspect`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from sifkit.building.sbom import UNSEEN
from sifkit.core.errors import redact
from sifkit.imagefile import ImageFile
from sifkit.imagefile.index import SBOM_OBJECT
from sifkit.lockfile import Lock
from sifkit.lockfile.pins import DEFAULT_INDEX, PypiPin

InodeKind = Literal["base", "conda", "pypi", "files"]


@dataclass(frozen=True)
class Package:
    kind: InodeKind
    name: str
    version: str
    source: str
    size: int  # In the image.


@dataclass(frozen=True)
class Summary:
    name: str
    site: str
    python: str
    base: str | None  # None for the default base.
    identity: str
    sha256: str | None
    signed: bool
    size: int
    sifkit: str
    layout: int
    as_of: str | None
    notes: tuple[str, ...]
    variables: dict[str, str]
    packages: list[Package]


def summarise(image: ImageFile, *, with_sha256: bool) -> Summary:
    lock = image.lock
    return Summary(
        name=lock.name,
        site=lock.site,
        python=python_version(lock, supplied_by_base(image)),
        base=f"{lock.base.source} ({lock.base.digest})" if lock.base else None,
        identity=image.identity,
        sha256=image.sha256() if with_sha256 else None,
        signed=image.is_signed,
        size=image.size,
        sifkit=lock.sifkit,
        layout=lock.layout,
        as_of=lock.as_of.isoformat() if lock.as_of else None,
        notes=lock.notes,
        variables=dict(image.run.variables),
        packages=list(_packages(image)),
    )


def python_version(lock: Lock, from_base: Mapping[str, str]) -> str:
    """In full. Of a base's Python, the lock knows only the minor version."""
    return lock.versions.get("python") or from_base.get("python", lock.python)


def origin(pin: PypiPin) -> str:
    if pin.git:
        return f"{pin.git}@{pin.commit}"
    return redact(pin.path or pin.url or ("" if pin.index == DEFAULT_INDEX else pin.index or ""))


def spec_text(lock: Lock) -> str:
    """A sifkit.yaml that means what the lock's spec did, whatever format that was in."""
    data = {"name": lock.name} | lock.spec.dump()
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1 << 20)


def local_inputs(lock: Lock) -> list[str]:
    """The paths that must lie beside an extracted spec or lock."""
    paths = [copy.source for copy in lock.files] + [pin.path for pin in lock.pypi if pin.path]
    return paths + ([lock.base.source] if lock.base and lock.base.kind != "image" else [])


def unseen(image: ImageFile) -> list[str]:
    """What the bill of materials says that it could not see."""
    with _bill(image) as bill:
        return [str(p["value"]) for p in bill["metadata"]["properties"] if p["name"] == UNSEEN]


def supplied_by_base(image: ImageFile) -> dict[str, str]:
    """The versions of a base's own Python and of all that it sees, which no lock lists in full."""
    if not image.lock.uses_base_python:
        return {}
    with _bill(image) as bill:
        base, *others = bill["components"]
        return {
            str(item["name"]): str(item["version"])
            for item in (*base.get("components", ()), *others)
            if item["name"] == "python" or item.get("purl", "").startswith("pkg:pypi/")
        }


@contextmanager
def _bill(image: ImageFile) -> Iterator[Any]:
    try:
        yield image.json(SBOM_OBJECT)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise image.damaged(f"its {SBOM_OBJECT} is not as sifkit writes it") from None


def _packages(image: ImageFile) -> Iterator[Package]:
    lock = image.lock
    rows: list[tuple[InodeKind, str, str, str]] = []
    rows += (("base", pin.name, pin.version, pin.channel) for pin in lock.system)
    rows += (("conda", pin.name, pin.version, pin.channel) for pin in lock.conda)
    rows += (("pypi", pin.name, pin.version, origin(pin)) for pin in lock.pypi)
    rows += (("files", copy.target, "", copy.source) for copy in lock.files)
    for layer in image.segments[: -1 - len(rows)]:
        yield Package("base", layer.name, "", "", layer.size)
    for row, extent in zip(rows, image.pin_segments, strict=True):
        yield Package(*row, extent.size)
