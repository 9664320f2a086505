"""Where packages are installed."""

from dataclasses import dataclass

ENVIRONMENT = "/opt/env"
SYSTEM = "/opt/base"  # The default base and sifkit's tools, apart from the user's packages.
SYSROOT = f"{SYSTEM}/x86_64-conda-linux-gnu/sysroot"
SYSTEM_FOLDERS = {  # In the default base, these folders are symlinks.
    "/bin": "/usr/bin",
    "/sbin": "/usr/sbin",
    "/lib": "/usr/lib",
    "/lib64": f"{SYSROOT}/lib64",
    "/usr/lib64": f"{SYSROOT}/usr/lib64",
}


@dataclass(frozen=True)
class Prefix:
    path: str
    python: str  # "3.12", or "3.13t" for a free-threaded build.

    @property
    def executable(self) -> str:
        return f"{self.path}/bin/python"

    @property
    def library(self) -> str:
        return f"{self.path}/lib/python{self.python}"

    @property
    def site_packages(self) -> str:
        return f"{self.library}/site-packages"
