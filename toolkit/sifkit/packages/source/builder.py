"""Build the wheel of a locked source, unless the cache has one built from the same inputs."""

import tarfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sifkit.core import cache, process, progress
from sifkit.core.errors import FormatError
from sifkit.core.files import sha256_file
from sifkit.lockfile.pins import UNKNOWN_VERSION, PypiPin
from sifkit.lockfile.staleness import require_unchanged
from sifkit.packages.fetcher import PackageFetcher
from sifkit.packages.source import git
from sifkit.packages.source.advice import build_failure, needs_runtime
from sifkit.packages.source.environment import (
    BuildEnvironment,
    BuildNeeds,
    NoCompilerError,
    Workspace,
)
from sifkit.packages.source.project import copy_project
from sifkit.packages.source.relocation import relocate_wheel
from sifkit.packages.wheel import install_wheel
from sifkit.segments import FolderSink

# Build backends that get the version from git read the locked version from these instead.
VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS",
)  # fmt: skip


class BuiltWheel(NamedTuple):
    file: str
    sha256: str

    @property
    def path(self) -> Path:
        return cache.folder("downloads") / self.sha256


@dataclass(frozen=True)
class SourceBuilder:
    environment: BuildEnvironment
    wheels: Mapping[str, PypiPin]  # The image's wheels, by name.

    def inputs(self, pin: PypiPin) -> object:
        """Everything that building `pin` could depend on. `build` records what it really uses."""
        everything = BuildNeeds(conda=True, languages=frozenset({"c", "fortran"}))
        return self._key(pin, everything, self.wheels)

    def build(self, pin: PypiPin) -> BuiltWheel:
        if cached := self._recall(pin):
            return cached
        progress.note(f"Building {pin.label} from source")
        try:
            wheel, needs, used = self.environment.run(
                partial(self._attempt, pin), BuildNeeds(), self.wheels
            )
        except NoCompilerError:
            raise needs_runtime(pin.label) from None
        except process.CommandError as error:
            downloader = self.environment.context.downloader
            if downloader.offline and "network" in error.output.lower():
                downloader.require_network(f"get the tools that build {pin.label}")
            raise build_failure(pin.label, error.output) from None
        cache.remember(self._key(pin, needs, used) + ".wheel", wheel)
        cache.remember(self._key(pin, BuildNeeds(), ["last"]), [needs.dump(), used])
        return wheel

    def _recall(self, pin: PypiPin) -> BuiltWheel | None:
        """Compare only what the last build used, so that unrelated packages cause no rebuild."""
        if not (last := cache.recall(self._key(pin, BuildNeeds(), ["last"]))):
            return None
        needs, used = BuildNeeds.parse(last[0], pin.label), last[1]
        if known := cache.recall(self._key(pin, needs, used) + ".wheel"):
            wheel = BuiltWheel(*known)
            if wheel.path.is_file() and sha256_file(wheel.path) == wheel.sha256:
                cache.touch(wheel.path)
                return wheel
        return None

    def _key(self, pin: PypiPin, needs: BuildNeeds, used: Iterable[str]) -> str:
        source = pin.name, pin.version, pin.commit, pin.sha256, pin.subdirectory
        wheels = {name: name in self.wheels and self.wheels[name].sha256 for name in used}
        return cache.key("source", source, self.environment.inputs(needs), wheels)

    def _attempt(
        self, pin: PypiPin, workspace: Workspace
    ) -> tuple[BuiltWheel, BuildNeeds, list[str]]:
        import build

        source, used = self._unpack(pin, workspace.folder / "source"), set[str]()
        is_checkout = not pin.file and pin.version != UNKNOWN_VERSION
        variables = dict.fromkeys(VERSION_VARIABLES if is_checkout else (), pin.version)

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            env = {**workspace.variables, **variables, **(extra_environ or {})}
            process.run(cmd, env=env, cwd=source)

        try:
            self._install_image_wheels(workspace.needs.packages, workspace, used)
            backend = build.ProjectBuilder(source, workspace.venv.executable, runner)
            self._install_requirements(backend.build_system_requires, workspace, used)
            self._install_requirements(backend.get_requires_for_build("wheel"), workspace, used)
            wheel = Path(backend.build("wheel", workspace.folder / "wheel"))
        except build.BuildBackendException as error:
            if isinstance(error.exception, process.CommandError):
                raise error.exception from None
            raise build_failure(pin.label, str(error)) from None
        except (build.BuildException, InvalidRequirement) as error:
            raise build_failure(pin.label, str(error).replace(f"{source}", "")) from None
        with (moved := workspace.folder / "relocated").open("wb") as file:
            relocate_wheel(wheel, workspace.staged, file)
        built = BuiltWheel(wheel.name, sha256_file(moved))
        moved.replace(built.path)
        return built, workspace.needs, sorted(used)

    def _unpack(self, pin: PypiPin, folder: Path) -> Path:
        context = self.environment.context
        if pin.git:
            git.check_out(pin, folder, context.downloader)
        elif pin.path and not pin.file:
            project = context.folder / pin.path
            folder = copy_project(project, folder) if project.is_dir() else folder
            require_unchanged(pin, context.folder)  # After the copy, to catch edits during it.
        else:
            folder = _extract(PackageFetcher(context).pypi(pin), folder)
        if not (source := (folder / (pin.subdirectory or "")).resolve()).is_relative_to(folder):
            raise FormatError(f"its subdirectory {pin.subdirectory} is outside its source")
        return source

    def _install_requirements(
        self, requirements: Iterable[str], workspace: Workspace, used: set[str]
    ) -> None:
        """Prefer the image's wheels, because compiled code must match its numpy or torch."""
        missing = []
        for requirement in map(Requirement, requirements):
            name, allows = canonicalize_name(requirement.name), requirement.specifier.contains
            pin = self.wheels.get(name)
            if workspace.needs.languages:
                if pin and allows(pin.version, prereleases=True):
                    self._install_image_wheels([name], workspace, used)
                used.add(name)
            present = _installed(name, workspace)
            is_met = present and allows(present.version, prereleases=True)
            if requirement.extras or requirement.url or not is_met:
                missing.append(str(requirement))
        self.environment.install(missing, workspace)

    def _install_image_wheels(
        self, names: Iterable[str], workspace: Workspace, used: set[str]
    ) -> None:
        """Install the image's wheels of these names, and those that they require."""
        for name in names:
            if name in used or not (pin := self.wheels.get(name)):
                continue
            used.add(name)
            wheel = PackageFetcher(self.environment.context).pypi(pin)
            sink = FolderSink(Path(workspace.venv.path))
            install_wheel(wheel, pin.file or "", workspace.venv, sink)
            installed = _installed(name, workspace)
            for line in (installed and installed.requires) or ():
                with suppress(InvalidRequirement):
                    if "extra ==" not in str((required := Requirement(line)).marker):
                        self._install_image_wheels(
                            [canonicalize_name(required.name)], workspace, used
                        )


def _installed(name: str, workspace: Workspace) -> Distribution | None:
    folders = [workspace.venv.site_packages, workspace.conda.site_packages]
    return next(iter(Distribution.discover(name=name, path=folders)), None)


def _extract(archive: Path, folder: Path) -> Path:
    """Unpack a source archive, and return its one top folder, if it has one."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "data_filter", None)  # From 3.11.4.
                tar.extractall(folder)
        else:
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    path = Path(zipped.extract(member, folder))
                    if member.external_attr >> 16 & 0o111:
                        path.chmod(0o755)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise FormatError(f"it is not a valid source archive: {error}") from None
    top = list(folder.glob("*"))
    return top[0] if len(top) == 1 and top[0].is_dir() else folder
