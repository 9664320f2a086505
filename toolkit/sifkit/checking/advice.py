"""What to add to an image that lacks a library."""

import re
from collections.abc import Sequence

from sifkit.checking.package_facts import package_facts
from sifkit.core.prose import join

ROCM_LIBRARIES = re.compile(r"lib(amd_comgr|amdhip|hip|hsa-|MIOpen|rccl|roc(?!ksdb))")
CUDA_LIBRARIES = re.compile(r"lib(cu(blas|dart|dnn|fft|pti|rand|solver|sparse)|nccl|nvJit|nvrtc)")


def remedy(package: str, libraries: Sequence[str]) -> str:
    """The next step for a package ("NAME VERSION") that lacks `libraries`."""
    supplied_by = package_facts().supplied_by
    known = sorted({supplied_by[name] for name in libraries if name in supplied_by})
    noun = "packages" if len(known) > 1 else "package"
    steps = [f"add the conda {noun} {join(known)}"] if known else []
    steps += sorted({_general_step(name) for name in libraries if name not in supplied_by})
    if opencv := re.match(r"opencv(-contrib)?-python(?= )", package):
        return f"{join(steps)}, or use {opencv[0]}-headless"
    return join(steps)


def _general_step(library: str) -> str:
    if ROCM_LIBRARIES.match(library):
        return "build on a `base` that has this ROCm"
    if CUDA_LIBRARIES.match(library):
        return "add NVIDIA's wheels or conda packages for this CUDA"
    return "find what supplies it and add that to the spec"
