"""Resolve PyPI packages, and pin one file for each."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename

from sifkit import net
from sifkit.context import BuildContext
from sifkit.core import cache
from sifkit.core.errors import SifkitError, redact
from sifkit.core.files import sha256_file
from sifkit.core.process import CommandError
from sifkit.lockfile.pins import DEFAULT_INDEX, UNKNOWN_VERSION, PypiPin
from sifkit.packages.fetcher import PackageFetcher
from sifkit.packages.source import source_digest
from sifkit.packages.source.advice import build_failure, needs_runtime
from sifkit.packages.source.environment import BuildEnvironment, Needs, Uncompilable, Workspace
from sifkit.solver.conflict import ConflictFormatter, Unreachable, mentions, name_of
from sifkit.solver.installed import InstalledDistribution
from sifkit.solver.snapshots import Snapshots
from sifkit.solver.uv import Query, WheelPlatform
from sifkit.spec import Requirements

Table = dict[str, Any]

GIT_KEYS = {"commit": "commit-id", "revision": "requested-revision", "subdirectory": "subdirectory"}


@dataclass(frozen=True)
class PypiResolver:
    context: BuildContext
    formatter: ConflictFormatter
    earlier: Sequence[PypiPin]
    before: datetime | None
    bench: Callable[[], BuildEnvironment]

    def resolve(
        self,
        requirements: Requirements,
        platform: WheelPlatform,
        supplied: Sequence[InstalledDistribution],
    ) -> tuple[PypiPin, ...]:
        """Pins, in order of name, for what `requirements` need beyond what is `supplied`."""
        with cache.scratch() as work:
            query = Query(self.context, Snapshots(self.context.scratch), work)
            query.write(requirements, platform, supplied, self.earlier, self.before)
            try:
                packages = self._compile(query, requirements)
            except CommandError as error:
                output = query.snapshots.restore(error.output)
                raise self._explain(output, requirements, platform, supplied) from None
            present = {(item.name, item.version) for item in supplied}
            ranks = {tag: rank for rank, tag in enumerate(platform.tags())}
            return tuple(
                self.context.gather(
                    partial(self._pin, package, requirements, ranks, query)
                    for package in sorted(packages, key=lambda package: package["name"])
                    if (package["name"], package.get("version")) not in present
                    or _is_direct(package, work)
                )
            )

    def _compile(self, query: Query, requirements: Requirements) -> list[Table]:
        """Some sources tell their metadata only to the image's own Python and packages."""
        try:
            return query.compile()
        except CommandError as error:
            if not (label := _unbuilt(query.snapshots.restore(error.output), requirements)):
                raise
        bench, entries = self.bench(), {name_of(e): e for e in requirements.pip if "@" not in e}

        def compile_in(space: Workspace) -> list[Table]:
            bench.install([entries[name] for name in space.needs.packages & entries.keys()], space)
            return query.compile(space)

        try:
            return bench.run(compile_in, Needs(conda=True), entries)
        except Uncompilable:
            raise needs_runtime(label) from None

    def _pin(
        self, package: Table, requirements: Requirements, ranks: Mapping[Any, int], query: Query
    ) -> PypiPin:
        name = package["name"]
        pin = {"name": name, "version": package.get("version", UNKNOWN_VERSION)}
        if git := package.get("vcs"):
            pin |= {ours: git.get(theirs) for ours, theirs in GIT_KEYS.items()}
            return PypiPin.parse(pin | {"git": redact(git["url"]), "reproducible": False}, name)
        direct = package.get("archive") or package.get("directory")
        file = direct or self._choose(package, requirements, ranks)
        index = None if direct else self._index_of(name, file, requirements)
        path, allowed = _local(file, query.work), requirements.hashes.get(name)
        pin["reproducible"] = _file_name(file).endswith(".whl")
        if path and (project := query.snapshots.originals.get(path, path)).is_dir():
            return PypiPin.parse(pin | self._place(project), name)
        url = path.as_uri() if path else file["url"]
        sha256 = sha256_file(path) if path else file.get("hashes", {}).get("sha256")
        sha256 = sha256 or self.context.downloader.fetch(name, lambda: url, None).name
        if allowed and sha256 not in allowed:
            raise self._unlisted(name)
        pin |= {"file": _file_name(file), "sha256": sha256}
        pin["subdirectory"] = file.get("subdirectory")
        if path and index != DEFAULT_INDEX:  # Else it is in a folder that the user's settings name.
            return PypiPin.parse(pin | self._place(path), name)
        pin |= {"size": file.get("size", 0)} | ({"index": index} if index else {"url": redact(url)})
        PackageFetcher(self.context).note_address(pinned := PypiPin.parse(pin, name), url)
        return pinned

    def _place(self, path: Path) -> Table:
        relative = os.path.relpath(path, self.context.folder.resolve())
        return {"path": relative, "sha256": source_digest(path)}

    def _choose(
        self, package: Table, requirements: Requirements, ranks: Mapping[Any, int]
    ) -> Table:
        """The best wheel, or else the source."""
        name, choices = package["name"], list[tuple[tuple[Any, ...], Table]]()
        kept = {pin.sha256 for pin in self.earlier if pin.name == name}
        for wheel in (
            () if {name, ":all:"} & {*requirements.no_binary} else package.get("wheels", ())
        ):
            *_, build, tags = parse_wheel_filename(_file_name(wheel))
            if fitting := [ranks[tag] for tag in tags if tag in ranks]:
                was_pinned = wheel.get("hashes", {}).get("sha256") in kept
                choices.append(((was_pinned, -min(fitting), build), wheel))
        files = [wheel for _, wheel in sorted(choices, key=lambda item: item[0], reverse=True)]
        files += [package["sdist"]] if "sdist" in package else []
        if not files:
            raise SifkitError(
                f"{name} {package['version']} has no wheel for this Python, and no source",
                hint="ask for another version of it, or another Python",
            )
        allowed = (None, *requirements.hashes.get(name, ()))
        return next((f for f in files if f.get("hashes", {}).get("sha256") in allowed), files[0])

    def _index_of(self, name: str, file: Table, requirements: Requirements) -> str | None:
        """Which index has this file; None if it came from one of the spec's pages of links."""
        if name in requirements.package_indexes:
            return redact(requirements.package_indexes[name])
        settings, file_name = self.context.settings, _file_name(file)
        indexes = [requirements.index_url or DEFAULT_INDEX, *requirements.extra_index_urls]
        indexes = [] if requirements.no_index else [redact(index) for index in indexes]
        if DEFAULT_INDEX not in indexes and (settings.extra_index_urls or settings.find_links):
            indexes.append(DEFAULT_INDEX)
        if len(indexes) == 1 and not requirements.find_links:
            return indexes[0]
        for pin in self.earlier:
            if pin.file == file_name and pin.index in indexes:
                return pin.index
        if not (local := "path" in file or file["url"].startswith("file:")):
            self.context.downloader.require_network(f"find the index of {name}")
        find = partial(PackageFetcher(self.context).find, name=name, file=file_name, local=local)
        return next(filter(find, indexes), None)

    def _check_logins(self, name: str, requirements: Requirements) -> None:
        """uv takes an index that refuses a login for one that lacks the package. We do not."""
        indexes = (requirements.index_url or DEFAULT_INDEX, *requirements.extra_index_urls)
        if name in requirements.package_indexes:
            indexes = (requirements.package_indexes[name],)
        for index in () if self.context.downloader.offline or requirements.no_index else indexes:
            PackageFetcher(self.context).find(index, name, "")

    def _unlisted(self, name: str) -> SifkitError:
        return SifkitError(
            f"{self.formatter.spec} lists hashes for {name}, but none is of a file for this site",
            hint="add the hash of its Linux x86-64 wheel, or export the list again",
        )

    def _explain(
        self,
        output: str,
        requirements: Requirements,
        platform: WheelPlatform,
        supplied: Sequence[InstalledDistribution],
    ) -> SifkitError:
        detail = re.sub(r"(?m)^\s*(error:|cause:|[×╰├│─▶ ]+)\s*", "", output)  # noqa: RUF001
        detail = re.sub(r"file://\S*/supplied/(\w+)-([^-]+)\S*", r"\1 \2", detail)
        entries = (*requirements.pip, *requirements.constraints)
        if self.context.downloader.offline and re.search(
            "network was disabled|in the cache", detail
        ):
            self.context.downloader.require_network("resolve these pip packages")
        if label := _unbuilt(detail, requirements):
            return build_failure(label, detail)
        if unknown := re.search(r"(\S+) was not found in the package registry", detail):
            self._check_logins(name_of(unknown[1]), requirements)
        if re.search("No solution found|conflicting URLs", detail):
            facts = [item.fact for item in supplied if item.fixed and mentions(detail, item.name)]
            facts += [f"Python is {platform.python}"] if mentions(detail, "python") else []
            detail = re.sub(r"No solution found when resolving.*\n", "", detail)
            return self.formatter.conflict("pip", detail, entries, facts)
        if re.search("error sending request|Failed to fetch|Request failed", detail):
            return Unreachable(f"cannot reach a package index: {detail}", hint=net.hint_for(detail))
        return SifkitError(
            str(self.formatter.conflict("pip", detail, entries)),
            hint=f"check the address and the revision; {net.hint_for(detail)}"
            if "Git operation failed" in detail
            else "a version that has a wheel needs no build; so does the package from conda",
        )


def _unbuilt(output: str, requirements: Requirements) -> str | None:
    """The source whose build backend failed, if that is what uv complains of."""
    if not re.search("build backend returned|Call to `", output):
        return None
    if named := re.search(r"Failed to (?:download and )?build `(.+?)`", output):
        return named[1]
    # uv does not say which of those without a name it was.
    nameless = [e.removeprefix("file:") for e in requirements.pip if re.match(r"[\w+]+:", e)]
    return redact(" or ".join(nameless)) or "a package"


def _file_name(file: Table) -> str:
    path = file.get("path") or unquote(urlsplit(file["url"]).path)
    return str(file.get("name") or path.rpartition("/")[2])


def _local(file: Table, work: Path) -> Path | None:
    if "path" in file:
        return Path(work, file["path"]).resolve()
    return net.local_path(file["url"]).resolve() if file["url"].startswith("file:") else None


def _is_direct(package: Table, work: Path) -> bool:
    """Whether the user named this very source, as opposed to a version."""
    file = package.get("archive")
    stub = (
        file and (path := _local(file, work)) and path.is_relative_to(work.resolve() / "supplied")
    )
    return bool({"archive", "directory", "vcs"} & package.keys()) and not stub
