"""Whether a package runs on a GPU."""

import enum
from collections.abc import Sequence

from sifkit.core.model import Model
from sifkit.core.prose import join


class Verdict(enum.StrEnum):
    """Best first."""

    RUNS = "runs"
    COMPILED = "runs from PTX"  # The driver compiles it at first use, which is slow.
    PARTLY = "runs in part"
    NO_KERNELS = "no kernels"
    NEWER_PTX = "PTX too new"
    OLD_DRIVER = "driver too old"
    OTHER_VENDOR = "other vendor"
    CPU_ONLY = "CPU only"

    @property
    def runs(self) -> bool:
        return self in (Verdict.RUNS, Verdict.COMPILED, Verdict.PARTLY)


class PackageFit(Model):
    """How one package stands to one model of GPU."""

    name: str
    version: str
    verdict: Verdict
    toolkit: str | None = None  # "CUDA 12.8"
    targets: tuple[str, ...] = ()
    optional: bool = False


def describe_gpus(targets: Sequence[str]) -> str:
    """Name GPUs as their vendor does: "compute capabilities 5.2 and 6.1", "gfx90a"."""
    names = list(dict.fromkeys(targets))
    if not names[0][:1].isdigit():
        return join(names)
    return f"compute {'capability' if len(names) == 1 else 'capabilities'} {join(names)}"
