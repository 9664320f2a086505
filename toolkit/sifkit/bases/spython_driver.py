"""A program that builds a definition file: DEFINITION IMAGE as-is|fakeroot|namespace, or `probe`.

spython runs in a separate process, because it uses that process's working folder, PATH and output,
and may exit it.
"""

import ctypes
import os
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000
MAX_IDS = 1 << 31  # If every id is mapped, a runtime assumes that there is no namespace.


def build(definition: str, image: str, privileges: str) -> bool:
    if privileges == "namespace":
        enter_user_namespace()
    from spython.main import Client

    options = ["--fakeroot"] if privileges == "fakeroot" else []
    return Client.build(definition, image, sudo=False, quiet=True, options=options) is not None


def enter_user_namespace() -> None:
    """This is for root in a CI container, which lacks capabilities that a runtime needs.

    Every id maps to itself, because apt and dpkg switch users. Only a process outside the
    namespace may write such a map, so a child process does it.
    """
    inside, (entered, announce) = os.getpid(), os.pipe()
    if os.fork() == 0:
        os.close(announce)
        if os.read(entered, 1):
            for name in ("uid_map", "gid_map"):
                ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
                identity = "".join(f"{at} {at} {min(int(n), MAX_IDS)}\n" for at, _, n in ranges)
                Path(f"/proc/{inside}", name).write_text(identity)
        os._exit(0)
    if not unshare():
        sys.exit("cannot make a user namespace")
    os.write(announce, b"!")
    os.wait()


def unshare() -> bool:
    return not ctypes.CDLL(None).unshare(CLONE_NEWUSER)


if __name__ == "__main__":
    sys.exit(not (unshare() if sys.argv[1:] == ["probe"] else build(*sys.argv[1:])))
