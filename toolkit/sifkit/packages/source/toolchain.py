"""conda-forge's compilers, which are used instead of the host's.

At first, each compiler command is a stub that records the call and fails. So pure Python
downloads no compiler, and an optional extension is never left out silently.
"""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.version import Version

from sifkit.lockfile.pins import CondaPin

TRIPLET = "x86_64-conda-linux-gnu"
GCC, GXX, GFORTRAN = (f"{name}_impl_linux-64" for name in ("gcc", "gxx", "gfortran"))
PACKAGES = {"c": (GCC, GXX, "make", "pkg-config"), "fortran": (GFORTRAN,)}
DRIVERS = {
    "c": {"cc": "gcc", "gcc": "gcc", "cpp": "cpp", "c++": "g++", "g++": "g++"},
    "fortran": {"gfortran": "gfortran", "f95": "gfortran"},
}
USUAL_GCC = 13  # Later versions reject a lot of old C code, and CUDA 12's nvcc rejects them.
USUAL_GLIBC = "2.28"  # Builds run their own test programs, on hosts as old as RHEL 8.
NOT_NEEDED = (
    r"(.*/)?share/(i18n|locale|zoneinfo)/.*|.*/gconv/.*"
    r"|.*lib(a|hwa|l|t|ub)san[._].*|.*-(lto-dump|dwp|gprofng.*|ld\.gold)"
)


def toolchain_specs(conda: Sequence[CondaPin], glibc: str) -> list[str]:
    """Compilers whose output needs no newer glibc or libstdc++ than the image has."""
    versions = {pin.name: pin.version for pin in conda}
    runtimes = ("libgcc", "libgcc-ng", "libstdcxx", "libstdcxx-ng")
    majors = [int(versions[name].partition(".")[0]) for name in runtimes if name in versions]
    gcc = f"=={versions[GCC]}" if GCC in versions else f"<{min([USUAL_GCC, *majors]) + 1}"
    return [
        f"sysroot_linux-64 <={min(glibc, USUAL_GLIBC, key=Version)}",
        f"{GCC} {gcc}",
        *(name for names in PACKAGES.values() for name in names if name != GCC),
    ]


def write_commands(
    folder: Path, languages: Collection[str], tools: Path, flags: Sequence[str]
) -> None:
    """Fill `folder` with the compilers of `languages`, and with stubs for the others."""
    sysroot = f"-Wl,--sysroot={tools}/{TRIPLET}/sysroot"  # Older Pythons pass the host's sysroot.
    for language, drivers in DRIVERS.items():
        scripts = {}
        stub = f": > {shlex.quote(f'{folder}/{language}.called')}; exit 127"
        for name, driver in drivers.items():
            program = shlex.quote(f"{tools}/bin/{TRIPLET}-{driver}")
            real = (
                f'[ "$*" = -v ] && exec {program} -v\n'  # With linker flags, it would try to link.
                f'exec {program} "$@" {shlex.join([*flags, sysroot])}'
            )
            scripts[name] = scripts[f"{TRIPLET}-{name}"] = real if language in languages else stub
        if language == "c" and language not in languages:
            scripts |= dict.fromkeys(("make", "pkg-config"), stub)
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)


def requested_languages(folder: Path) -> set[str]:
    """The languages whose stubs a build called."""
    return {path.stem for path in folder.glob("*.called")}
