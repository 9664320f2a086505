"""Ask uv which PyPI packages meet a spec, on the site's platform."""

import re
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomli_w
from packaging import tags
from uv import find_uv_bin

from sifkit import process
from sifkit.locking.supplied import Supplied
from sifkit.packages.supplier import Supplier
from sifkit.packages.uv import index_options, uv_environment
from sifkit.spec import Wishes

UV_GLIBCS = (17, 28, *range(31, 41))  # The manylinux levels that uv can resolve for.
LEGACY_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Platform:
    python: str  # In full: "3.12.7".
    glibc: str
    free_threaded: bool = False

    @property
    def manylinux(self) -> int:
        minor = int(self.glibc.split(".")[1])
        return max((level for level in UV_GLIBCS if level <= minor), default=UV_GLIBCS[0])

    def tags(self) -> list[tags.Tag]:
        """The kinds of wheel that run here, best first."""
        platforms = []
        for minor in range(self.manylinux, 4, -1):
            names = filter(None, [f"manylinux_2_{minor}", LEGACY_TAGS.get(minor)])
            platforms += [f"{name}_x86_64" for name in names]
        platforms.append("linux_x86_64")
        major, minor = map(int, self.python.split(".")[:2])
        interpreter = f"cp{major}{minor}"
        abi = interpreter + ("t" if self.free_threaded else "m" if minor < 8 else "")
        return [
            *tags.cpython_tags((major, minor), [abi], platforms),
            *tags.compatible_tags((major, minor), interpreter, platforms),
        ]


def compile_pylock(
    wishes: Wishes,
    platform: Platform,
    supplied: Sequence[Supplied],
    preferred: Mapping[str, str],
    before: datetime | None,
    supplier: Supplier,
    work: Path,
) -> list[dict[str, Any]]:
    """The `packages` of a pylock.toml, whose paths are relative to `work`."""
    stubs = work / "supplied"
    stubs.mkdir()
    constraints = [_absolute(line, supplier.folder) for line in wishes.constraints]
    for item in supplied:
        wheel = item.write_wheel(stubs)
        if item.fixed:
            constraints.append(f"{item.name} @ {wheel.as_uri()}")
    versions = {item.name: item.version for item in supplied} | dict(preferred)
    requirements = [_absolute(line, supplier.folder) for line in wishes.pip]
    inputs = {
        "requirements.in": "\n".join(requirements),
        "constraints.in": "\n".join(constraints),
        "uv.toml": tomli_w.dumps({"pip": _options(wishes, platform, before, supplier, stubs)}),
        "pyproject.toml": tomli_w.dumps(_index_assignments(wishes, supplier)),
        # uv starts from the versions in the file that it is about to replace.
        "pylock.toml": tomli_w.dumps({
            "lock-version": "1.0",
            "created-by": "uv",
            "packages": [{"name": name, "version": version} for name, version in versions.items()],
        }),
    }  # fmt: skip
    for name, text in inputs.items():  # In files, since any user can read a command line.
        (work / name).write_text(text, encoding="utf-8")
    process.run([
        find_uv_bin(), "pip", "compile", "requirements.in", "pyproject.toml",
        "--constraints", "constraints.in",
        "--output-file", "pylock.toml",
        "--config-file", "uv.toml",
        "--python", sys.executable, "--no-python-downloads",  # Only to read sources' metadata.
        "--quiet", "--color", "never",
        *(["--offline"] if supplier.downloader.offline else []),
    ], env=uv_environment(supplier), cwd=work)  # fmt: skip
    pylock = tomllib.loads((work / "pylock.toml").read_text(encoding="utf-8"))
    return list(pylock.get("packages", []))


def _options(
    wishes: Wishes, platform: Platform, before: datetime | None, supplier: Supplier, stubs: Path
) -> dict[str, Any]:
    options = index_options(wishes, supplier, stubs) | {
        "python-version": platform.python,
        "python-platform": f"x86_64-manylinux_2_{platform.manylinux}",
        "no-deps": wishes.no_deps,
        "prerelease": "allow" if wishes.pre else None,
        "no-binary": list(wishes.no_binary),
        "only-binary": list(wishes.only_binary),
        "exclude-newer": before and before.isoformat(),
    }
    return {key: value for key, value in options.items() if value}


def _index_assignments(wishes: Wishes, supplier: Supplier) -> dict[str, Any]:
    """Only a project can tie a package to one index."""
    names = {url: f"index{n}" for n, url in enumerate(sorted({*wishes.package_indexes.values()}))}
    return {
        "project": {
            "name": "sifkit-spec",
            "version": "0",
            "dependencies": [*wishes.package_indexes],
        },
        "tool": {
            "uv": {
                "index": [
                    {"name": name, "url": supplier.index_address(url), "explicit": True}
                    for url, name in names.items()
                ],
                "sources": {
                    package: {"index": names[url]}
                    for package, url in wishes.package_indexes.items()
                },
            }
        },
    }


def _absolute(requirement: str, folder: Path) -> str:
    """Turn the "file:PATH" of a requirement into a URL."""
    match = re.fullmatch(r"(.*@ *|)file:(?!//)(.*?)(\[[^\]/]*\])?( +;.*)?", requirement)
    if not match:
        return requirement
    name, path, extras, marker = match.groups("")
    return f"{name}{(folder / unquote(path)).resolve().as_uri()}{extras}{marker}"
