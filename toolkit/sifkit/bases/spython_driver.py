"""A program that builds a definition file: DEFINITION IMAGE as-is|fakeroot|namespace, or `probe`.

spython takes its folder, its PATH and its output from the process that it is in, and may end that
process, so it gets one of its own.
"""

import ctypes
import os
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000
MAX_IDS = 1 << 31  # A runtime takes a map of every id to mean that there is no namespace.


def build(definition: str, image: str, privileges: str) -> bool:
    if privileges == "namespace":
        enter_user_namespace()
    from spython.main import Client

    options = ["--fakeroot"] if privileges == "fakeroot" else []
    return Client.build(definition, image, sudo=False, quiet=True, options=options) is not None


def enter_user_namespace() -> None:
    """For root in a CI container, where a runtime asks for capabilities that are withheld.

    Every id keeps its number, since apt and dpkg switch users. Only a process that has stayed
    outside may grant that.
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
