"""Former import paths, until their callers have moved."""

from hpcrun.fit import runs_on
from sifkit.core.releases import release

__all__ = ["release", "runs_on"]
