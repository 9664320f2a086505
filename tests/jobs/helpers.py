import re
import shutil
from pathlib import Path

FOUR_RANKS = [f"rank {rank}/4 local {rank % 2}/2 sum 10" for rank in range(4)]


def ranks(output):
    """What the `sum_by` programs said, in the order of their ranks."""
    return sorted(re.findall(r"rank \d+/\d+ local .*", output))


def with_programs(folder):
    """`folder`, now holding the programs that the tests' jobs run."""
    return shutil.copytree(Path(__file__).with_name("programs"), folder, dirs_exist_ok=True)
