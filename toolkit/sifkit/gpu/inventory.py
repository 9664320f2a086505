"""The document sifkit-binaries.json: every package of an image, with the binaries that it holds."""

from typing import Any, Literal

from sifkit.core.model import Model
from sifkit.gpu.contents import Contents, with_one_base

__all__ = ["Contents", "Inventory", "gpu_summary"]


class Inventory(Model):
    version: Literal[1]
    packages: tuple[Contents, ...] = ()


def gpu_summary(inventory: Inventory) -> list[dict[str, Any]]:
    """The "gpu" list of sifkit-run.json: each package that matters, and the targets that decide.

    The vendors' own libraries are listed only when nothing else has device code.
    """
    packages = [
        package
        for package in with_one_base(inventory.packages)
        if package.device_code and not package.optional
    ]
    leading = [package for package in packages if not package.from_vendor] or packages
    return [{"package": p.name, "targets": p.targets(p.vendors)} for p in leading]
