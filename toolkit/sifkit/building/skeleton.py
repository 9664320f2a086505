"""The files that no package supplies, and that turn packages into a system a runtime can start."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping

from sifkit.bases import BasePython
from sifkit.building.parts import Part
from sifkit.formats import ldcache
from sifkit.formats.squashfs import InodeKind, layout
from sifkit.lockfile import Lock
from sifkit.packages.prefix import ENVIRONMENT, SYSROOT, SYSTEM, SYSTEM_FOLDERS, Prefix
from sifkit.segments import Tree
from sifkit.segments.writer import SegmentWriter

MOUNT_POINTS = (
    "/dev", "/home", "/mnt", "/proc", "/root", "/run", "/sys", "/tmp", "/var/tmp",
    "/.singularity.d/libs", "/usr/local/bin",
)  # fmt: skip
IF_MISSING = {
    "/etc/hosts": "",
    "/etc/resolv.conf": "",
    "/etc/localtime": "",
    "/etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
    "/etc/group": "root:x:0:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "/etc/services": "http 80/tcp www\nhttps 443/tcp\nssh 22/tcp\n",
    "/etc/protocols": "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\n",
}
CA_BUNDLE = f"{SYSTEM}/ssl/cacert.pem"
DEFAULT_BASE_LINKS = {
    # Relative, since a runtime follows these from outside when it binds something into them.
    **{link: posixpath.relpath(to, posixpath.dirname(link)) for link, to in SYSTEM_FOLDERS.items()},
    "/usr/lib/locale": f"{SYSROOT}/usr/lib64/locale",
    "/usr/sbin/ldconfig": f"{SYSROOT}/sbin/ldconfig",
    "/usr/share/zoneinfo": f"{SYSTEM}/share/zoneinfo",
    "/usr/share/terminfo": f"{SYSTEM}/share/terminfo",
    "/usr/bin/sh": "bash",
    "/etc/ssl/cert.pem": CA_BUNDLE,
    "/etc/ssl/certs/ca-certificates.crt": CA_BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt": CA_BUNDLE,
}
MAX_LINKER_SCRIPT = 1024
RUNSCRIPT = '#!/bin/sh\n[ $# -gt 0 ] || set -- python\nexec "$@"\n'
# Runtimes apply `--env` just after this script, and put a GPU driver's libraries in this folder.
BASE_SCRIPT = """\
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
PS1='sif> '
"""


def environment_script(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def skeleton(
    lock: Lock, tree: Tree, python: BasePython | None, own_files: Mapping[str, str]
) -> Part:
    """`python` is the base's, if it is used. `own_files` go under /.singularity.d."""
    files = {path: text for path, text in IF_MISSING.items() if not tree.lookup(path, follow=False)}
    files |= {f"/.singularity.d/{name}": text for name, text in own_files.items()}
    files |= {"/.singularity.d/env/99-base.sh": BASE_SCRIPT}
    links = {} if lock.base else _default_base_links(tree)
    if python and not python.executable.startswith(f"{ENVIRONMENT}/"):
        files |= _venv_files(Prefix(ENVIRONMENT, lock.python), python, tree)
        names = ("python", "python3", f"python{lock.python}")
        links |= {f"{ENVIRONMENT}/bin/{name}": python.executable for name in names}
    else:
        files[f"{ENVIRONMENT}/conda-meta/history"] = ""
    folders = [path for path in MOUNT_POINTS if not tree.lookup(path, follow=False)]
    libraries = _libraries(lock, tree)

    def fill(sink: SegmentWriter) -> None:
        sink.clear("/.singularity.d")
        for path in dict.fromkeys([*folders, "/.singularity.d/libs"]):
            sink.add_directory(path, 0o1777 if path.endswith("/tmp") else 0o755)
        for path, text in files.items():
            sink.add_bytes(path, layout.encode(text), 0o755 if text[:2] == "#!" else 0o644)
        for path, target in links.items():
            sink.add_symlink(path, target)
        sink.add_bytes("/etc/ld.so.cache", ldcache.render(libraries))

    return Part("base", "skeleton", "", 0, [folders, files, links, libraries], fill)


def _default_base_links(tree: Tree) -> dict[str, str]:
    """/usr/bin is a real folder, since runtimes bind a GPU driver's programs into it."""
    links = {
        f"/usr/bin/{name}": f"{folder}/{name}"
        for folder in (f"{SYSROOT}/usr/bin", f"{SYSTEM}/bin")
        for name in tree.listdir(folder)
    } | DEFAULT_BASE_LINKS
    links |= {f"/usr/bin/{name}": f"{ENVIRONMENT}/bin/python" for name in ("python", "python3")}
    return {path: target for path, target in links.items() if not tree.lookup(path, follow=False)}


def _venv_files(prefix: Prefix, python: BasePython, tree: Tree) -> dict[str, str]:
    """A virtual environment that sees the base's packages after its own."""
    home = python.executable.rpartition("/")[0]
    return {
        f"{prefix.path}/pyvenv.cfg": (
            f"home = {home}\ninclude-system-site-packages = false\nversion = {python.version}\n"
        ),
        f"{prefix.site_packages}/sifkit-base.pth": "".join(
            f"import site; site.addsitedir({folder!a})\n"
            for folder in python.site_packages
            if folder != prefix.site_packages
        ),
    } | dict(_base_commands(prefix, python, tree))


def _base_commands(prefix: Prefix, python: BasePython, tree: Tree) -> Iterator[tuple[str, str]]:
    """Copies of the base's commands, such as torchrun, that start our Python instead of its."""
    for folder in python.site_packages:
        commands = re.sub(r"/lib(64)?/python[\d.]+/[a-z]+-packages$", "/bin", folder)
        for name in tree.listdir(commands) if commands not in (folder, "/usr/bin") else ():
            inode = tree.lookup(f"{commands}/{name}")
            if inode and inode.size < 1 << 16 and not tree.lookup(f"{prefix.path}/bin/{name}"):
                first, _, rest = (tree.read_bytes(f"{commands}/{name}") or b"").partition(b"\n")
                if re.fullmatch(rb"#!/\S*/python[\d.]*", first):
                    yield (
                        f"{prefix.path}/bin/{name}",
                        f"#!{prefix.executable}\n{layout.decode(rest)}",
                    )


def _libraries(lock: Lock, tree: Tree) -> dict[str, str]:
    """Where the loader finds each library.

    The environment's win over the default base's. A foreign base's programs must keep their own.
    """
    found = {}
    for folder in (
        f"{SYSTEM}/lib",
        f"{ENVIRONMENT}/lib",
        *(() if lock.base else [f"{SYSROOT}/lib64"]),
    ):
        for name in tree.listdir(folder):
            inode = tree.lookup(f"{folder}/{name}")
            is_binary = inode and inode.kind == InodeKind.FILE and inode.size > MAX_LINKER_SCRIPT
            if is_binary and re.fullmatch(r"(lib|ld-).*\.so(\.\d+)*", name):
                found[name] = f"{folder}/{name}"
    inherited = tree.read_bytes("/etc/ld.so.cache") if lock.base else None
    listed = ldcache.parse(inherited) if inherited else {}
    return found | {name: path for name, path in listed.items() if tree.lookup(path)}
