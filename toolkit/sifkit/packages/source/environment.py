"""Run a source's build backend on the host, with the image's own programs.

A build starts with Python alone. If it turns out to need more, that is added and it runs again.
"""

import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from sifkit.context import BuildContext
from sifkit.core import cache, process
from sifkit.core.errors import SifkitError
from sifkit.core.model import Model
from sifkit.formats.squashfs import EPOCH
from sifkit.lockfile.pins import CondaPin
from sifkit.packages.conda import UNWANTED
from sifkit.packages.prefix import ENVIRONMENT, Prefix
from sifkit.packages.source import toolchain
from sifkit.packages.staging import closure, stage
from sifkit.packages.uv import index_options, uv_environment
from sifkit.spec import Requirements

T = TypeVar("T")

# The only host programs that a build can run. Others, such as mpicc or pg_config, would make it
# link to libraries that the image does not have.
HOST_PROGRAMS = """
    awk basename bash bzip2 cat chmod cmp comm cp curl cut date dd diff dirname echo egrep env expr
    false fgrep file find getconf git grep gzip head hostname id install ln ls mkdir mktemp mv nproc
    od patch perl printf pwd readlink realpath rm rmdir sed seq sh sleep sort ssh stat tail tar tee
    test touch tr true uname uniq unzip wc wget which xargs xz
"""
# Modules that old setup.py files import without declaring, and a package that has each.
REMOVED_MODULES = {"pkg-resources": "setuptools<81"}
DOCUMENTATION = rf"{UNWANTED.pattern}|(.*/)?share/(doc|info|man|terminfo)/.*"
FOR_RUN_TIME_ONLY = re.compile(r"PATH|HOME|TMPDIR|LD_.*|PYTHON.*")


class BuildNeeds(Model):
    """What a build turned out to need beyond Python."""

    conda: bool = False
    languages: frozenset[str] = frozenset()
    packages: frozenset[str] = frozenset()  # pip packages that it imports but does not declare.


class NoCompilerError(SifkitError):
    """A build called a compiler, but the lock has none."""


@dataclass(frozen=True)
class Workspace:
    """The folder of one build attempt, with its own virtual environment on top of conda's."""

    needs: BuildNeeds
    folder: Path
    venv: Prefix
    conda: Prefix
    variables: Mapping[str, str]
    staged: Sequence[str]  # Host paths that become the image's environment in the built wheel.


@dataclass
class BuildEnvironment:
    python: str
    conda: Sequence[CondaPin]
    toolchain: Sequence[CondaPin]  # Compilers, or a conda Python if the base has its own Python.
    requirements: Requirements
    before: datetime | None
    context: BuildContext
    _staging: threading.Lock = field(default_factory=threading.Lock)

    def inputs(self, needs: BuildNeeds) -> object:
        """What a build with these needs can see, as JSON."""
        return [[pin.sha256 for pin in pins] for pins in self._pins(needs)], self._variables

    def run(self, job: Callable[[Workspace], T], needs: BuildNeeds, known: Collection[str]) -> T:
        """Run `job` and return its result.

        If it lacks a compiler, conda's packages or a pip package in `known`, add that and retry.
        """
        while True:
            with cache.scratch() as folder:
                workspace = self._prepare(needs, folder.resolve())
                try:
                    removed = needs.packages & REMOVED_MODULES.keys()
                    self.install([REMOVED_MODULES[name] for name in removed], workspace)
                    result = job(workspace)
                except process.CommandError as error:
                    if (more := self._needs_after(workspace, error.output, known)) == needs:
                        raise
                else:
                    if (more := self._needs_after(workspace, None, known)) == needs:
                        return result
            needs = more

    def install(self, requirements: Iterable[str], workspace: Workspace) -> None:
        """Add packages from the spec's and the user's indexes to the virtual environment."""
        if not (text := "\n".join(sorted(requirements))):
            return
        options = index_options(self.requirements, self.context)
        options |= {"exclude-newer": self.before.isoformat()} if self.before else {}
        (workspace.folder / "uv.toml").write_text(tomli_w.dumps({"pip": options}), encoding="utf-8")
        process.run([
            find_uv_bin(), "pip", "install", "--requirements", "-",
            "--python", workspace.venv.executable,
            "--config-file", "uv.toml",
            "--quiet", "--color", "never",
            *(["--offline"] if self.context.downloader.offline else []),
        ], env=uv_environment(self.context), cwd=workspace.folder, stdin=text)  # fmt: skip

    def _needs_after(
        self, workspace: Workspace, failure: str | None, known: Collection[str]
    ) -> BuildNeeds:
        needs, languages = (
            workspace.needs,
            toolchain.requested_languages(workspace.folder / "commands"),
        )
        if languages and not any(pin.name == toolchain.GCC for pin in self.toolchain):
            raise NoCompilerError("it needs a compiler")
        modules = map(canonicalize_name, re.findall(r"No module named '(\w+)", failure or ""))
        return BuildNeeds(
            conda=needs.conda or bool(languages) or failure is not None,
            languages=needs.languages | languages | ({"c"} if languages else set()),
            packages=needs.packages
            | {name for name in modules if name in {*known, *REMOVED_MODULES}},
        )

    def _pins(self, needs: BuildNeeds) -> tuple[Sequence[CondaPin], Sequence[CondaPin]]:
        python = closure(["python"], self.conda)
        tools = [name for language in needs.languages for name in toolchain.PACKAGES[language]]
        environment = (self.conda if needs.conda else python) if python else self.toolchain
        return environment, closure(tools, self.toolchain)

    @property
    def _variables(self) -> dict[str, str]:
        variables = self.requirements.variables.items()
        return {name: text for name, text in variables if not FOR_RUN_TIME_ONLY.fullmatch(name)}

    def _prepare(self, needs: BuildNeeds, folder: Path) -> Workspace:
        if needs.languages and re.search(r"[\s,:]", str(folder)):
            raise SifkitError(
                f"compilers cannot work in {cache.root()}, as its path has a space, comma or colon",
                hint="set SIFKIT_CACHE_DIR to another folder",
            )
        packages, compilers = self._pins(needs)
        conda = self._stage(packages, DOCUMENTATION)
        tools = self._stage(compilers, f"{DOCUMENTATION}|{toolchain.NOT_NEEDED}")
        venv, commands, host = folder / "venv", folder / "commands", folder / "host"
        for path in (venv / "bin", commands, host, folder / "home", folder / "tmp"):
            path.mkdir(parents=True)
        settings = f"home = {conda}/bin\ninclude-system-site-packages = true\n"
        (venv / "pyvenv.cfg").write_text(settings)
        for name in ("python", "python3"):
            (venv / "bin" / name).symlink_to(conda / "bin/python")
        for name in HOST_PROGRAMS.split():
            if program := shutil.which(name, path=os.defpath) or shutil.which(name):
                (host / name).symlink_to(os.path.abspath(program))
        toolchain.write_commands(commands, needs.languages, tools, [
            f"-idirafter{conda}/include",
            f"-L{conda}/lib", f"-Wl,-rpath,{conda}/lib", f"-Wl,-rpath-link,{conda}/lib",
            *(f"-fdebug-prefix-map={path}={ENVIRONMENT}" for path in (folder, conda, tools)),
        ])  # fmt: skip
        programs = (venv, conda, tools, tools / toolchain.TRIPLET)
        variables = {
            "PATH": ":".join(map(str, [commands, *(path / "bin" for path in programs), host])),
            "HOME": f"{folder}/home",
            "TMPDIR": f"{folder}/tmp",
            "LC_ALL": "C.UTF-8",
            "SOURCE_DATE_EPOCH": str(EPOCH),
            "PYTHONWARNINGS": "ignore",
            "CONDA_PREFIX": str(conda),
            "CMAKE_PREFIX_PATH": str(conda),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(process.CORES),
            "PKG_CONFIG_LIBDIR": f"{conda}/lib/pkgconfig:{conda}/share/pkgconfig",
            **self.context.downloader.network.variables,
        }
        for name, text in self._variables.items():
            variables[name] = text.replace(ENVIRONMENT, str(conda))
        prefixes = Prefix(str(venv), self.python), Prefix(str(conda), self.python)
        staged = [str(path) for path in (venv, conda, tools)]
        return Workspace(needs, folder, *prefixes, variables, staged)

    def _stage(self, pins: Sequence[CondaPin], unwanted: str) -> Path:
        """Each set of packages is unpacked once, and shared by the builds that need it."""
        folder = self.context.scratch.resolve() / cache.key([pin.sha256 for pin in pins])[:16]
        with self._staging:
            if not (folder / ".staged").exists():
                folder.mkdir(exist_ok=True)
                stage(pins, folder, self.python, self.context, re.compile(unwanted))
                (folder / ".staged").touch()
        return folder
