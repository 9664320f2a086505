"""Layers with the shape of the LUMI AI Factory's images, small enough to make for every run."""

import re
import ssl

from sifkit.formats import ldcache
from sifkit.formats.sif import Sif
from sifkit.formats.squashfs import InodeKind, Squashfs
from tests.checking.samples import bundle, link
from tests.support.rootfs import LIBRARIES, layer, program, symlink

SITE_PACKAGES = "opt/venv/lib/python3.12/site-packages"
TORCH_VERSION = "2.11.0+rocm7.2.lumi"
TORCH_VARIABLES = [
    "PATH=/opt/venv/bin:/usr/bin",
    f"PYTHONPATH=/{SITE_PACKAGES}",
    "VIRTUAL_ENV=/opt/venv",
    "FI_MR_CACHE_MONITOR=kdreg2",
]
NETWORK_LIBRARIES = {
    "libfabric.so.1": f"/{LIBRARIES}/libfabric.so.1",
    "libmpi.so.12": f"/{LIBRARIES}/libmpi.so.12",
    "librccl.so.1": "/opt/rocm/lib/librccl.so.1",
}
INTERPRETER = re.compile(r"opt/env/(bin/python3\.12|lib/python3\.12/(encodings/)?[^/]+\.py)")


def mpich_layer(image, work):
    """A system Python, taken from one of our own images, and stubs of the network's libraries."""
    with image.open("rb") as file:
        partition = Sif(file, image).root_partition()
        files = Squashfs(file.fileno(), partition.offset, partition.size, image)
        entries = {
            f"usr/{match[1]}": program(files.read_bytes(path))
            for path, inode in files.walk()
            if inode.kind == InodeKind.FILE and (match := INTERPRETER.fullmatch(path))
        }
    entries["usr/lib/python3.12/lib-dynload/.keep"] = ""
    entries["usr/bin/python3"] = symlink("python3.12")
    for name, path in NETWORK_LIBRARIES.items():
        entries[path[1:]] = program(link(work / name, f"-Wl,-soname,{name}").read_bytes())
    entries["etc/ld.so.cache"] = ldcache.render({"librccl.so.1": NETWORK_LIBRARIES["librccl.so.1"]})
    return layer(entries)


def torch_layer(work):
    """A venv with a torch that has a local version, a command, and a package that it needs."""
    entries = {
        "opt/venv/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
        "opt/venv/bin/python": symlink("/usr/bin/python3"),
        "opt/venv/bin/python3": symlink("python"),
        "opt/venv/bin/torchrun": program(
            b"#!/opt/venv/bin/python\nimport sys\n__import__(sys.argv[1])\n"
        ),
        f"{SITE_PACKAGES}/filelock.py": "VERSION = '1.0'",
    }
    for name, version in ("torch", TORCH_VERSION), ("filelock", "1.0"):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        entries[f"{SITE_PACKAGES}/{name}-{version}.dist-info/METADATA"] = metadata
    torch = rocm_torch(TORCH_VERSION, work)
    return layer(entries | {f"{SITE_PACKAGES}/{path}": data for path, data in torch.items()})


def certificates_layer(root):
    """A system bundle that holds the certificate `root`, and an old certifi in the venv."""
    return layer(
        {
            "etc/ssl/certs/ca-certificates.crt": ssl.DER_cert_to_PEM_cert(root),
            f"{SITE_PACKAGES}/certifi.py": "VERSION = '2026.7.22'",
            f"{SITE_PACKAGES}/certifi-2026.7.22.dist-info/METADATA": (
                "Metadata-Version: 2.1\nName: certifi\nVersion: 2026.7.22\n"
            ),
        }
    )


def rocm_torch(version, work):
    kernels = link(work / "libtorch_hip.so", sections={".hip_fatbin": bundle("gfx90a")})
    return {
        "torch/__init__.py": f"VERSION = {version!r}\n",
        "torch/lib/libtorch_hip.so": kernels.read_bytes(),
    }
