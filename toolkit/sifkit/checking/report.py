"""The result of a check, as a value, as JSON and as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from sifkit.core.model import Model
from sifkit.gpu.verdict import PackageFit, describe_gpus
from sifkit.sites.compatibility import runs_on


class GpuFit(Model):
    name: str
    target: str
    packages: tuple[PackageFit, ...]


class MissingLibrary(Model):
    library: str
    package: str
    needed_by: str
    required: bool  # False if only a plugin needs it.
    conda_package: str | None  # What supplies it, if that is known.


class Report(Model):
    """Each error and warning is a sentence that ends with the next step."""

    version: Literal[1] = 1
    site: str
    driver: str | None = None
    gpus: tuple[GpuFit, ...] = ()
    missing_libraries: tuple[MissingLibrary, ...] = ()
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def as_json(self) -> str:
        return self.model_dump_json(indent=2)

    def as_text(self) -> str:
        """A table for each model of GPU, and one of the libraries that nothing supplies."""
        unchecked = [f"{self.site}: GPUs not checked; the site has none, or the spec wants none"]
        tables = [self._gpu_table(gpu) for gpu in self.gpus] or [iter(unchecked)]
        return "\n\n".join("\n".join(table) for table in (*tables, self._library_table()))

    def _gpu_table(self, gpu: GpuFit) -> Iterator[str]:
        driver = f", driver {self.driver}" if self.driver else ""
        yield f"{self.site}: {gpu.name} ({describe_gpus([gpu.target])}{driver})"
        rows = []
        for fit in gpu.packages:
            verdict = f"{fit.verdict} (optional)" if fit.optional else fit.verdict
            used = [target for target in fit.targets if runs_on(target, gpu.target)]
            cubins = [target for target in used if not target.startswith("compute_")]
            code = " ".join((cubins or used) if fit.verdict.runs else fit.targets)
            rows.append((f"{fit.name} {fit.version}", verdict, fit.toolkit or "", code))
        yield from _columns(("package", "fit", "toolkit", "code"), rows, "no device code")

    def _library_table(self) -> Iterator[str]:
        yield "Shared libraries that nothing supplies"
        groups = groupby(self.missing_libraries, key=lambda lack: (lack.package, lack.required))
        rows = [
            (package, "required" if required else "optional", " ".join(x.library for x in lacks))
            for (package, required), lacks in groups
        ]
        yield from _columns(("package", "use", "libraries"), rows, "none")


def _columns(heads: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> Iterator[str]:
    """Never wrapped or cut to a terminal's width, so that grep finds whole rows."""
    if not rows:
        yield f"  {empty}"
        return
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    for row in (heads, *rows):
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
