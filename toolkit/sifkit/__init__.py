"""Turn a Python environment file into one reproducible SIF image per HPC site.

    [image] = sifkit.build("environment.yml", sites=["lumi"], output="env.sif")

Only the names below are public.
"""

from typing import TYPE_CHECKING

from sifkit.core.errors import SifkitError
from sifkit.core.results import Built, Locked
from sifkit.core.version import VERSION as __version__

if TYPE_CHECKING:
    from sifkit.api import build, lock

__all__ = ["Built", "Locked", "SifkitError", "__version__", "build", "lock"]


def __getattr__(name: str) -> object:
    """Load the machinery on first use, so that `sifkit --help` does not pay for it."""
    if name in ("build", "lock"):
        from sifkit import api

        return getattr(api, name)
    raise AttributeError(f"module 'sifkit' has no attribute '{name}'")
