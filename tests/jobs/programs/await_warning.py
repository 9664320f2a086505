"""Wait for a signal, note it in a file, and exit with STATUS."""

import os
import signal
import sys
import time
from pathlib import Path

rank = os.environ.get("RANK", "0")


def on_warning(number, _frame):
    signal.signal(number, signal.SIG_IGN)  # It may come twice: directly, and passed on.
    Path(f"warned-{rank}").write_text(signal.Signals(number).name)
    sys.exit(int(sys.argv[1]))


signal.signal(signal.SIGUSR1, on_warning)
signal.signal(signal.SIGTERM, on_warning)
Path(f"ready-{rank}").touch()
time.sleep(600)
