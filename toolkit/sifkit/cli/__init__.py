"""The command line: parse, call, print."""

import sys

from sifkit.core.errors import USE_WSL

if sys.platform == "win32":  # The commands' modules cannot even be imported there.
    sys.exit(f"error: {USE_WSL}")
