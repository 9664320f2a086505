"""A training that needs RUNS runs: each resumes from its checkpoint, and all but the last fail."""

import os
import sys
from pathlib import Path

with Path("checkpoint").open("a") as checkpoint:
    print(os.environ["SIFKIT_RESTART"], file=checkpoint)
sys.exit(0 if len(Path("checkpoint").read_text().split()) >= int(sys.argv[1]) else 3)
