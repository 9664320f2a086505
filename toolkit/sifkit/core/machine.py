"""Images hold programs for x86-64 Linux, and making an image runs some of them."""

import platform

IN_CONTAINER = "SIFKIT_IN_CONTAINER"  # Set in the container that sifkit starts on other machines.


def is_x86_linux() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")
