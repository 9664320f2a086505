"""Check a recipe's values. Each mistake is reported with its line, and if possible its fix."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sifkit.core.errors import FormatError
from sifkit.core.releases import driver_mistake, release
from sifkit.formats.text import SourceLocation, Text
from sifkit.sites.gpu import Gpus
from sifkit.sites.site import Site

HINT = "`sifkit sites lumi` shows a complete recipe"
MISTAKES_SHOWN = 20
SLURM_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d)(?::(\d\d))?", re.ASCII)

Keys = Sequence[str | int]  # The way to a value, such as ("batch", "queues", 0, "hours").


def parse_recipe(data: dict[str, Any], path: Path) -> Site:
    try:
        site = Site.model_validate(data)
    except ValidationError as error:
        mistakes = [(fault["loc"], _explain(fault)) for fault in _causes(error.errors())]
    else:
        mistakes = list(_gpu_mistakes(site.gpus)) if site.gpus else []
        if not mistakes:
            return site
    lines = [_locate(data, keys, path).describe(text) for keys, text in mistakes[:MISTAKES_SHOWN]]
    if more := len(mistakes) - len(lines):
        lines.append(f"and {more:,} more")
    raise FormatError("\n".join(lines), hint=HINT)


def _causes(faults: Sequence[ErrorDetails]) -> list[ErrorDetails]:
    """If the only entry of a list is wrong, pydantic also reports that the list is empty."""
    return [fault for fault in faults if fault["type"] != "too_short" or not fault["input"]]


def _explain(fault: ErrorDetails) -> str:
    key, value = ".".join(map(str, fault["loc"])), fault["input"]
    if fault["type"] not in ("int_parsing", "float_parsing"):
        return Site.explain(fault)
    kind = "a whole number" if fault["type"] == "int_parsing" else "a number"
    fix = "write digits alone, with no unit"
    if key.endswith(".hours") and (time := SLURM_TIME.fullmatch(value)) and (time[1] or time[4]):
        days, hours, minutes, seconds = (int(part or 0) for part in time.groups())
        fix = f"write `hours: {24 * days + hours + minutes / 60 + seconds / 3600:g}`"
    elif key.endswith(".hours"):
        fix = "write the number of hours, such as `hours: 48` or `hours: 0.5`"
    return f"{key}: '{value}' is not {kind}; {fix}"


def _gpu_mistakes(gpus: Gpus) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """The model does not check these, because a lock that holds such a value must still open."""
    if gpus.vendor == "nvidia" and gpus.driver and (mistake := driver_mistake(gpus.driver)):
        yield ("gpus", "driver"), f"gpus.driver: {mistake}"
    for number, model in enumerate(gpus.models):
        if gpus.vendor == "nvidia" and len(release(model.target)) < 2:
            yield (
                ("gpus", "models", number, "target"),
                f"gpus.models.{number}.target: '{model.target}' is not a compute capability; "
                "write it with a dot, such as 9.0 for sm_90",
            )


def _locate(data: Any, keys: Keys, path: Path) -> SourceLocation:
    """The line of the value at `keys`. If it has none, that of the nearest key above it."""
    at = SourceLocation(path)
    for key in keys:
        if isinstance(data, dict) and key in data:
            written, data = next(name for name in data if name == key), data[key]
        elif isinstance(data, list) and isinstance(key, int):
            data = data[key]
            written = next(iter(data), None) if isinstance(data, dict) else data
        else:
            break
        at = next((text.at for text in (data, written) if isinstance(text, Text)), at)
    return at
