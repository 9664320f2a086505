"""Former import paths, until their callers have moved."""

from sifkit.gpu.device_code import gpu_summary
from sifkit.imagefile.inventory import Inventory
from sifkit.imagefile.inventory import PackageBinaries as Contents

__all__ = ["Contents", "Inventory", "gpu_summary"]
