"""The document sifkit-binaries.json: every package of an image, with the binaries that it holds."""

from collections.abc import Mapping
from typing import Any, Literal

from sifkit.formats.elf import Binary
from sifkit.formats.index import BINARIES_OBJECT, ImageFile
from sifkit.model import Model, require_version


class Contents(Model):
    """A package, a layer of the base or the spec's files. Shadowed files are left out."""

    name: str
    version: str = ""
    kind: Literal["conda", "pypi", "base", "files"]
    binaries: Mapping[str, Binary] = {}  # By absolute path.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()


class Inventory(Model):
    version: Literal[1]
    packages: tuple[Contents, ...] = ()


def read_inventory(image: ImageFile) -> Inventory:
    data = image.json(BINARIES_OBJECT)
    require_version(data, 1, image.name)
    return Inventory.parse(data, f"{image.name}: {BINARIES_OBJECT}", hint="copy or build it again")


def gpu_summary(inventory: Inventory) -> list[dict[str, Any]]:
    """The "gpu" list of sifkit-run.json: each package that matters, and the targets that decide.

    The vendors' own libraries are listed only when nothing else has device code.
    """
    from sifkit.fit.kernels import gpu_packages

    packages = [package for package in gpu_packages(inventory) if not package.optional]
    leading = [package for package in packages if not package.from_vendor] or packages
    return [{"package": package.name, "targets": package.targets()} for package in leading]
