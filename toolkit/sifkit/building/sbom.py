"""An image's bill of materials, in CycloneDX.

It is part of the image's bytes, so nothing in it may depend on a clock, on chance, or on the
version of Python or of a library. That rules out checking licences against the SPDX list.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any
from urllib.parse import quote

from packaging.utils import canonicalize_name

from sifkit import bases
from sifkit.building.documents import SifDocument, to_json
from sifkit.formats import sif
from sifkit.formats.squashfs import InodeKind
from sifkit.imagefile.index import SBOM_OBJECT
from sifkit.lockfile import Lock
from sifkit.lockfile.base import BasePin
from sifkit.lockfile.pins import DEFAULT_INDEX, CondaPin, PypiPin
from sifkit.packages.prefix import ENVIRONMENT, SYSTEM, Prefix
from sifkit.segments import Tree

Component = dict[str, Any]

UNSEEN = "sifkit:unseen"
MAX_HEADERS = 1 << 17  # Some projects put whole licence texts among them.
MAX_LICENCE_NAME = 100


def bill_of_materials(lock: Lock, tree: Tree, base_layers: int) -> SifDocument:
    """`tree` has `base_layers` segments of a foreign base, then one for each of the lock's pins."""
    components, unseen = _base(lock.base, tree, base_layers) if lock.base else ([], [])
    components += _packages(lock, tree, base_layers)
    for copy in lock.files:
        facts = _properties(source=copy.source, digest=copy.sha256)
        components.append({"type": "file", "name": copy.target, "properties": facts})
    unseen += ["libraries that a package bundles or links statically", "the host's GPU driver"]
    unseen += ["what the copied files hold"] if lock.files else []
    bill = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [_component("sifkit", lock.sifkit, type="application")]},
            "component": _component(
                lock.name, "", type="container", properties=_properties(site=lock.site)
            ),
            "properties": [{"name": UNSEEN, "value": phrase} for phrase in unseen],
        },
        "components": components,
    }
    return SifDocument(SBOM_OBJECT, to_json(bill), sif.ObjectKind.SBOM, sif.CYCLONEDX_JSON)


def _packages(lock: Lock, tree: Tree, first: int) -> Iterator[Component]:
    """A conda package's Python projects are nested in it, since their names often differ."""
    projects, layers = _projects_by_layer(tree, Prefix(ENVIRONMENT, lock.python)), count(first)
    for prefix, pins in ((SYSTEM, lock.system), (ENVIRONMENT, lock.conda)):
        for pin in pins:
            yield _conda(pin, prefix, tree, projects.pop(next(layers), []))
    for wheel in lock.pypi:
        yield _pypi(wheel, projects.pop(next(layers), []))
    for layer in sorted(projects):  # Put there by a base or by copied files.
        yield from projects[layer]


def _conda(pin: CondaPin, prefix: str, tree: Tree, projects: list[Component]) -> Component:
    record = tree.read_bytes(f"{prefix}/conda-meta/{pin.name}-{pin.version}-{pin.build}.json")
    try:
        licence = dict(json.loads(record or b"{}")).get("license")
    except (ValueError, TypeError):
        licence = None
    form = "conda" if pin.file.endswith(".conda") else "tar.bz2"
    where = {"build": pin.build, "channel": pin.channel, "subdir": pin.subdir, "type": form}
    return _component(
        pin.name,
        pin.version,
        purl=_purl("conda", pin.name, pin.version, where),
        hashes=_hashes(pin.sha256),
        licenses=[{"license": {"name": str(licence)}}] if licence else [],
        properties=_properties(location=prefix),
        components=projects,
    )


def _pypi(pin: PypiPin, projects: list[Component]) -> Component:
    where = {
        "download_url": pin.url,
        "file_name": pin.file,
        "repository_url": None if pin.index == DEFAULT_INDEX else pin.index,
        "vcs_url": pin.git and f"git+{pin.git.removeprefix('git+')}@{pin.commit}",
    }
    # A folder of the user's has nothing to do with the public project that may have its name.
    kind = "generic" if pin.path and not pin.file else "pypi"
    own = next((item for item in projects if item["name"] == canonicalize_name(pin.name)), {})
    return _component(
        pin.name,
        pin.version,
        purl=_purl(kind, canonicalize_name(pin.name), pin.version, where),
        hashes=_hashes(pin.sha256 if pin.file else None),
        licenses=own.get("licenses"),
        properties=_properties(location=ENVIRONMENT, built="" if pin.is_wheel else "from source"),
        components=[item for item in projects if item is not own],
    )


def _base(base: BasePin, tree: Tree, layers: int) -> tuple[list[Component], list[str]]:
    survey = bases.survey(tree, base.variables)
    system = survey.system_packages
    distro = f"{system.os_id}-{system.os_version}".strip("-")
    held = [_component(system.os_id, system.os_version, type="operating-system")] if distro else []
    for package in system.packages:
        where = {"arch": package.architecture, "distro": distro}
        purl = _purl(f"deb/{quote(system.os_id or 'debian')}", package.name, package.version, where)
        held.append(_component(package.name, package.version, purl=purl))
    if survey.python and (inode := tree.lookup(survey.python.executable)) and inode.layer < layers:
        location = _properties(location=survey.python.executable)
        held.append(_component("python", survey.python.version, properties=location))
    for item in survey.distributions:
        if not item.folder.startswith(f"{ENVIRONMENT}/"):
            held += _project(item.metadata, item.folder)
    whole = _component(
        base.source,
        "",
        type="container",
        hashes=_hashes(base.digest.removeprefix("sha256:")),
        components=held,
    )
    return [whole], [
        *system.unseen,
        *(["the licences and hashes of what dpkg installed"] if system.packages else []),
        "software in the base that neither dpkg nor its default Python has a record of",
    ]


def _projects_by_layer(tree: Tree, prefix: Prefix) -> dict[int, list[Component]]:
    """What `importlib.metadata` finds in the environment, by the segment that supplied it."""
    found = defaultdict[int, list[Component]](list)
    for name in tree.listdir(prefix.site_packages):
        path = f"{prefix.site_packages}/{name}"
        for tail in ("/METADATA", "/PKG-INFO", "") if name.endswith("-info") else ():
            if (inode := tree.lookup(path + tail)) and inode.kind == InodeKind.FILE:
                with tree.open(inode) as file:
                    metadata = file.read(MAX_HEADERS).decode(errors="replace")
                # CycloneDX allows no twins, and some packages hold an egg-info and a dist-info.
                own = found[inode.layer]
                own += [item for item in _project(metadata, prefix.path) if item not in own]
                break
    return found


def _project(metadata: str, location: str) -> list[Component]:
    """The Python project that `metadata` describes, if it is sound."""
    headers = "\n" + metadata.replace("\r\n", "\n").partition("\n\n")[0]

    def values(key: str) -> list[str]:
        return re.findall(rf"\n{key}: *(\S(?:[^\n]*\S)?)", headers, re.ASCII | re.IGNORECASE)

    if not (values("Name") and values("Version")):
        return []
    name, version = canonicalize_name(values("Name")[0]), values("Version")[0]
    licences: list[dict[str, Any]] = [{"expression": e} for e in values("License-Expression")[:1]]
    if not licences:
        # The field is often the first line of a whole text, so the classifiers come first.
        names = re.findall(r"\nClassifier: License :: (?:[^\n]* :: )?([^\n]+)", headers)
        names = [n for n in names if n != "OSI Approved"] or values("License")[:1]
        licences = [{"license": {"name": n[:MAX_LICENCE_NAME]}} for n in names if n != "UNKNOWN"]
    purl, facts = _purl("pypi", name, version, {}), _properties(location=location)
    return [_component(name, version, purl=purl, licenses=licences, properties=facts)]


def _component(name: str, version: str, **details: object) -> Component:
    fields = {"type": "library", "name": name, "version": version, **details}
    return {key: value for key, value in fields.items() if value or key == "name"}


def _purl(kind: str, name: str, version: str, qualifiers: Mapping[str, str | None]) -> str:
    query = "&".join(f"{key}={quote(value, ':')}" for key, value in qualifiers.items() if value)
    return f"pkg:{kind}/{quote(name, ':')}@{quote(version, ':')}?{query}".removesuffix("?")


def _hashes(sha256: str | None) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}] if sha256 else []


def _properties(**facts: str) -> list[dict[str, str]]:
    return [{"name": f"sifkit:{name}", "value": value} for name, value in facts.items() if value]
