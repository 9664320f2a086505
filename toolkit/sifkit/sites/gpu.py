"""What a recipe says about GPUs, and about the builds that suit them."""

from typing import Literal

from sifkit.core.model import Model


class GpuModel(Model):
    name: str
    target: str  # A compute capability ("9.0") or an AMD architecture ("gfx90a").


class Gpus(Model):
    vendor: Literal["nvidia", "amd"]
    models: tuple[GpuModel, ...]
    driver: str | None = None  # NVIDIA's driver version.
    rocm_oldest: str | None = None  # The ROCm releases that AMD's driver is stated to serve,
    rocm_newest: str | None = None
    rocm_tolerated: str | None = None  # and the newest that is merely known to work.


class VendorImage(Model):
    """One family of a site's own images: with its torch, and the layer below that."""

    with_torch: str
    without_torch: str
    torch: str
    python: str
    rocm: str


class Build(Model):
    """The part of a recipe that decides what goes into an image."""

    glibc: str = "2.34"  # Of the default base: 2.34 needs an x86-64-v2 CPU, 2.39 needs v3.
    linux: str = "4.18"
    cpu: str = "x86_64_v2"
    images: tuple[VendorImage, ...] = ()  # Best first.
    preload: tuple[str, ...] = ()  # Libraries that an upstream torch must take from the image.
    with_nccl: tuple[str, ...] = ()  # Conda packages that NCCL needs to use the site's network.
    torch_indexes: str | None = None  # A mirror of PyTorch's wheel indexes.
