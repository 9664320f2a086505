"""The command line: parse, call, print."""

import atexit
import gc
import sys

from sifkit.core.errors import USE_WSL

if sys.platform == "win32":  # The commands' modules cannot even be imported there.
    sys.exit(f"error: {USE_WSL}")

# Most objects live until the command ends, so Python's searches for garbage would find little.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
