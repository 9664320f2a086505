"""Which packages carry device code, and which of their binaries decide whether they run.

The union of a package's targets would mislead: torch 2.9.1 has linear algebra for sm_50, but
libtorch_cuda.so starts at sm_70.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import basename

from sifkit.fit.inventory import Contents, Inventory
from sifkit.formats.elf import Binary
from sifkit.sites.compatibility import release, vendor_of

TORCH_LIBRARIES = ("libtorch_cuda.so", "libtorch_hip.so")
# Frameworks link these whatever the GPU, and call them only where they have kernels.
OPTIONAL_LIBRARIES = re.compile(
    r"(lib)?(cusparseLt|hipsparselt|hipblaslt|aotriton|magma|nvshmem|torch_nvshmem|rocshmem"
    r"|cufile|cutensor|nvjpeg|nvcomp|cudss|cupti|nvperf|checkpoint|pcsampling|uc[cpst])(?![a-z])"
)
VENDOR_PACKAGES = re.compile(r"nvidia-|rocm-|cuda-|(lib)?(cudnn|nccl)$|lib(cu|nv|npp|magma)")
DECIDING_SHARE = 4  # A binary decides if it has a quarter of the device code of the largest.


@dataclass(frozen=True)
class GpuPackage:
    """A package with device code."""

    contents: Contents
    binaries: Mapping[str, Binary]  # Those with device code, less optional ones if others remain.
    optional: bool  # It holds only libraries that programs can do without.

    @property
    def name(self) -> str:
        return self.contents.name

    @property
    def from_vendor(self) -> bool:
        return bool(VENDOR_PACKAGES.match(self.name))

    def built_for(self, vendor: str) -> dict[str, Binary]:
        return {
            path: binary
            for path, binary in self.binaries.items()
            if any(vendor_of(target) == vendor for target in binary.targets)
        }

    def deciding(self, vendor: str) -> list[Binary]:
        """The package runs on a GPU of `vendor` if one of these does.

        There may be several, since a package may ship one build for each CUDA version.
        """
        binaries = self.built_for(vendor)
        largest = max((binary.device_size for binary in binaries.values()), default=0)
        torch = [binary for path, binary in binaries.items() if basename(path) in TORCH_LIBRARIES]
        return torch or [
            binary for binary in binaries.values() if binary.device_size * DECIDING_SHARE >= largest
        ]

    def targets(self) -> list[str]:
        """The targets of the deciding binaries, oldest first."""
        deciding = self.deciding("nvidia") + self.deciding("amd")
        return sorted({target for binary in deciding for target in binary.targets}, key=_age)


def gpu_packages(inventory: Inventory) -> list[GpuPackage]:
    packages = []
    for contents in _with_one_base(inventory):
        code = {path: binary for path, binary in contents.binaries.items() if binary.targets}
        essential = {
            path: code[path] for path in code if not OPTIONAL_LIBRARIES.match(basename(path))
        }
        if code:
            packages.append(GpuPackage(contents, essential or code, optional=not essential))
    return sorted(packages, key=lambda package: (package.from_vendor, package.name))


def _with_one_base(inventory: Inventory) -> list[Contents]:
    """Layers are an accident of how a base was built, so the base is judged as one package."""
    base = {
        path: binary
        for contents in inventory.packages
        if contents.kind == "base"
        for path, binary in contents.binaries.items()
    }
    has_torch = any(basename(path) in TORCH_LIBRARIES for path in base)
    return [
        Contents(name="torch" if has_torch else "the base image", kind="base", binaries=base),
        *(contents for contents in inventory.packages if contents.kind != "base"),
    ]


def _age(target: str) -> tuple[bool, tuple[int, ...], int, str]:
    return target.startswith("compute_"), release(target.partition("_")[2]), len(target), target
