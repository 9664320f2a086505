"""What a user asks of a batch job, in no scheduler's words."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

from sifkit.core.errors import did_you_mean

CONDITIONS = ("afterok", "afternotok", "afterany", "after")
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Dependency:
    condition: str
    jobs: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `CONDITION:ID[:ID]...`, or raise ValueError."""
        condition, *jobs = text.split(":")
        if not jobs or not all(re.fullmatch(r"[0-9]+", job) for job in jobs):
            raise ValueError(f"{text!r} is not a condition and job numbers, as in afterok:1234")
        if condition not in CONDITIONS:
            raise ValueError(
                f"unknown condition {condition!r}; {did_you_mean(condition, CONDITIONS)}"
            )
        return cls(condition, tuple(jobs))


@dataclass(frozen=True, kw_only=True)
class Request:
    """Whatever is None is chosen to suit the site."""

    image: str
    command: tuple[str, ...]
    launcher: tuple[str, ...] = ("hpcrun",)  # With its options.
    name: str | None = None
    account: str | None = None
    queue: str | None = None
    debug: bool = False
    nodes: int = 1
    gpus_per_node: int = 0
    tasks_per_node: int | None = None
    cpus_per_task: int | None = None
    memory_gb: int | None = None  # Of each node.
    seconds: int | None = None
    warning_seconds: int | None = None  # Before the time limit; 0 for no warning.
    signal: str | None = None  # That carries the warning, without its SIG.
    dependencies: tuple[Dependency, ...] = ()
    restarts: int = 0
    mpi: str | None = None

    @property
    def runs_torchrun(self) -> bool:
        """Whether the command starts the processes of its node itself."""
        program = PurePath(self.command[0]).name
        return program == "torchrun" or self.command[1:3] == ("-m", "torch.distributed.run")


def parse_duration(text: str) -> int:
    """The seconds in `[D-]H:MM:SS` or in the likes of `90m` and `1h30m`, or raise ValueError.

    `30` and `1:30` are refused, since each scheduler reads them in its own way.
    """
    match = re.fullmatch(
        r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])", text
    ) or re.fullmatch("".join(f"(?:([0-9]{{1,7}}){unit})?" for unit in UNITS), text)
    if not (text and match):
        raise ValueError(f"{text!r} is not a duration such as 1:30:00, 2-00:00:00, 90m or 12h")
    return sum(int(n) * size for n, size in zip(match.groups("0"), UNITS.values(), strict=True))


def clock(seconds: int) -> str:
    """A duration as H:MM:SS."""
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
