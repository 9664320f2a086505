"""How a lock names a package: by channel or index, file name and hash."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from sifkit.core.model import Model, Sha256

DEFAULT_INDEX: Literal["default"] = "default"  # The indexes in the build machine's settings.
UNKNOWN_VERSION = "0"  # For a project folder that is named only in another package's metadata.

Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!=-]*$")]


class CondaPin(Model):
    name: Word
    version: Word
    build: Word
    channel: str
    subdir: Word
    file: Word
    sha256: Sha256
    size: NonNegativeInt
    requires: tuple[str, ...] = ()  # Names only.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def uses_python(self) -> bool:
        return self.name == "python" or "python" in self.requires


class PypiPin(Model):
    """A wheel, or a source to build one from. One of `index`, `url`, `path` and `git` is set."""

    name: Word
    version: Word
    index: str | None = None
    url: str | None = None
    path: str | None = None  # A file or a project folder, relative to the spec.
    git: str | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None = None
    revision: str | None = None  # The branch or tag that led to the commit.
    subdirectory: str | None = None
    file: Word | None = None
    sha256: Sha256 | None = None  # The hash of the file or the project folder.
    size: NonNegativeInt = 0
    reproducible: bool = True  # False if it must be built from source.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_wheel(self) -> bool:
        return bool(self.file and self.file.endswith(".whl"))
