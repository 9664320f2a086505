"""Hydra's launcher runs this once for each value of `number`."""

import os
import sys
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def main(config):
    text = f"task {config.number} job {'SLURM_JOB_ID' in os.environ} prefix {sys.prefix}\n"
    Path(f"{config.number}.result").write_text(text)


if __name__ == "__main__":
    main()
    print(Path("0.result").read_text() + Path("1.result").read_text(), end="")
