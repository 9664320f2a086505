import re

FOUR_RANKS = [f"rank {rank}/4 local {rank % 2}/2 sum 10" for rank in range(4)]


def ranks(output):
    """What the `sum_by` programs said, in the order of their ranks."""
    return sorted(re.findall(r"rank \d+/\d+ local .*", output))
