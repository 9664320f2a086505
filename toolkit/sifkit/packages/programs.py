"""Install conda-forge programs for use on this machine."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from sifkit.core.coroutines import run_coroutine
from sifkit.core.errors import SifkitError, redact
from sifkit.settings import read_settings


def install_programs(specs: Sequence[str], prefix: Path) -> None:
    """Make `prefix` a conda environment that holds `specs`."""
    import rattler

    channel = read_settings().channel_url("conda-forge")

    async def install(cache: Path) -> None:
        records = await rattler.solve(
            [channel], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=cache, show_progress=False)

    prefix.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
            run_coroutine(install(Path(cache)))
    except Exception as error:  # rattler's exceptions share no base class.
        raise SifkitError(
            f"cannot install {', '.join(specs)} from conda-forge: {redact(str(error))}",
            hint="check the network connection",
        ) from None
