"""One package of an image, and what its binaries say about the GPUs that it runs on.

The union of a package's targets would mislead: torch 2.9.1 has linear algebra for sm_50, but
libtorch_cuda.so starts at sm_70. So a few binaries decide for each package.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from posixpath import basename
from typing import Literal

from sifkit.core.model import Model
from sifkit.formats.elf import Binary
from sifkit.sites.compatibility import release, vendor_of

TORCH_KERNELS = ("libtorch_cuda.so", "libtorch_hip.so")
# Frameworks link these whatever the GPU, and call them only where they have kernels.
OPTIONAL_LIBRARIES = re.compile(
    r"(lib)?(cusparseLt|hipsparselt|hipblaslt|aotriton|magma|nvshmem|torch_nvshmem|rocshmem"
    r"|cufile|cutensor|nvjpeg|nvcomp|cudss|cupti|nvperf|uc[cpstx])(?![a-z])"
)
VENDOR_PACKAGES = re.compile(
    r"nvidia-|rocm-|cuda-|cudatoolkit|cusparselt|(lib)?(cudnn|nccl|magma)"
    r"|lib(cublas|cudss|cufft|cufile|curand|cusolver|cusparse|npp|nv)"
)
DECIDING_SHARE = 4  # A binary decides if it has a quarter of the device code of the largest.


class Contents(Model):
    """A package, a layer of the base or the spec's files. Shadowed files are left out."""

    name: str
    version: str = ""
    kind: Literal["conda", "pypi", "base", "files"]
    binaries: Mapping[str, Binary] = {}  # By absolute path.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def is_torch(self) -> bool:
        return self.name in ("torch", "pytorch", "libtorch")

    @property
    def from_vendor(self) -> bool:
        """Whether this is one of the libraries that frameworks bring along, such as cuBLAS."""
        return bool(VENDOR_PACKAGES.match(self.name))

    @cached_property
    def device_code(self) -> dict[str, Binary]:
        """The binaries with device code, less the optional ones unless there are no others."""
        found = {path: binary for path, binary in self.binaries.items() if binary.targets}
        return {path: found[path] for path in found if not _is_optional(path)} or found

    @property
    def optional(self) -> bool:
        """Whether all of its device code is in libraries that programs can do without."""
        return bool(self.device_code) and all(map(_is_optional, self.device_code))

    @property
    def vendors(self) -> set[str]:
        """Whose GPUs it has builds for. Where torch is, stray code beside it does not count."""
        code = self.device_code
        binaries = _torch_kernels(code) or code.values()
        return {vendor_of(target) for binary in binaries for target in binary.targets}

    def built_for(self, vendor: str) -> dict[str, Binary]:
        return {
            path: binary
            for path, binary in self.device_code.items()
            if any(vendor_of(target) == vendor for target in binary.targets)
        }

    def deciding(self, vendor: str) -> list[Binary]:
        """The package runs on a GPU of `vendor` if one of these does.

        There may be several, since a package may ship one build for each CUDA version.
        """
        binaries = self.built_for(vendor)
        largest = max((binary.device_size for binary in binaries.values()), default=0)
        return _torch_kernels(binaries) or [
            binary for binary in binaries.values() if binary.device_size * DECIDING_SHARE >= largest
        ]

    def targets(self, vendors: Iterable[str]) -> list[str]:
        """The targets of the deciding binaries: cubins, oldest first, and then PTX."""
        deciding = [binary for vendor in vendors for binary in self.deciding(vendor)]
        return sorted({target for binary in deciding for target in binary.targets}, key=_age)


def with_one_base(packages: Iterable[Contents]) -> list[Contents]:
    """`packages` by name, the vendors' libraries last, and with the base as a single package.

    Layers are an accident of how a base was built, and mean nothing to its user.
    """
    base: dict[str, Binary] = {}
    others = []
    for package in packages:
        if package.kind == "base":
            base |= package.binaries
        else:
            others.append(package)
    name = "torch" if _torch_kernels(base) else "the base image"
    others.append(Contents(name=name, kind="base", binaries=base))
    return sorted(others, key=lambda package: (package.from_vendor, package.name))


def _torch_kernels(binaries: Mapping[str, Binary]) -> list[Binary]:
    return [binary for path, binary in binaries.items() if basename(path) in TORCH_KERNELS]


def _is_optional(path: str) -> bool:
    return bool(OPTIONAL_LIBRARIES.match(basename(path)))


def _age(target: str) -> tuple[bool, tuple[int, ...], int, str]:
    return target.startswith("compute_"), release(target.partition("_")[2]), len(target), target
