"""What to add to an image that lacks a library."""

import re
from collections.abc import Sequence

from sifkit.core.prose import join

ROCM_LIBRARIES = re.compile(r"lib(amd_comgr|amdhip|hip|hsa-|MIOpen|rccl|roc(?!ksdb))")
CUDA_LIBRARIES = re.compile(r"lib(cu(blas|dart|dnn|fft|pti|rand|solver|sparse)|nccl|nvJit|nvrtc)")
# The conda-forge package for each library that wheels expect of the system.
PACKAGE_FOR_LIBRARY = {
    "libEGL.so.1": "libegl",
    "libGL.so.1": "libgl",
    "libGLU.so.1": "libglu",
    "libGLX.so.0": "libglx",
    "libICE.so.6": "xorg-libice",
    "libOpenCL.so.1": "ocl-icd",
    "libOpenGL.so.0": "libopengl",
    "libSM.so.6": "xorg-libsm",
    "libX11.so.6": "xorg-libx11",
    "libXext.so.6": "xorg-libxext",
    "libXrender.so.1": "xorg-libxrender",
    "libaio.so.1": "libaio",
    "libasound.so.2": "alsa-lib",
    "libatomic.so.1": "libgcc",
    "libdbus-1.so.3": "dbus",
    "libexpat.so.1": "libexpat",
    "libfontconfig.so.1": "fontconfig",
    "libfreetype.so.6": "libfreetype6",
    "libgfortran.so.5": "libgfortran5",
    "libgio-2.0.so.0": "libglib",
    "libglib-2.0.so.0": "libglib",
    "libgobject-2.0.so.0": "libglib",
    "libgomp.so.1": "libgomp",
    "libgthread-2.0.so.0": "libglib",
    "libibverbs.so.1": "rdma-core",
    "libmpi.so.12": "mpich",
    "libmpi.so.40": "openmpi",
    "libnuma.so.1": "libnuma",
    "libodbc.so.2": "unixodbc",
    "libpq.so.5": "libpq",
    "librdmacm.so.1": "rdma-core",
    "libsndfile.so.1": "libsndfile",
    "libtbb.so.12": "tbb",
    "libxcb.so.1": "libxcb",
    "libxkbcommon.so.0": "libxkbcommon",
}


def remedy(package: str, libraries: Sequence[str]) -> str:
    """The next step for a package ("NAME VERSION") that lacks `libraries`."""
    known = sorted({PACKAGE_FOR_LIBRARY[name] for name in libraries if name in PACKAGE_FOR_LIBRARY})
    noun = "packages" if len(known) > 1 else "package"
    steps = [f"add the conda {noun} {join(known)}"] if known else []
    steps += sorted({_general_step(name) for name in libraries if name not in PACKAGE_FOR_LIBRARY})
    if opencv := re.match(r"opencv(-contrib)?-python(?= )", package):
        return f"{join(steps)}, or use {opencv[0]}-headless"
    return join(steps)


def _general_step(library: str) -> str:
    if ROCM_LIBRARIES.match(library):
        return "build on a `base` that has this ROCm"
    if CUDA_LIBRARIES.match(library):
        return "add NVIDIA's wheels or conda packages for this CUDA"
    return "find what supplies it and add that to the spec"
