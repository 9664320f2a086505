"""One site, as its recipe describes it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sifkit.sites.batch import Batch
from sifkit.sites.evidence import Evidence
from sifkit.sites.gpu import Build, Gpus
from sifkit.sites.machine import Machine

SiteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]


class Site(Machine):
    """A recipe, merged with those that it extends."""

    version: Literal[1] = 1
    name: SiteName
    title: str = ""
    extends: tuple[SiteName, ...] = ()  # Oldest first.
    gpus: Gpus | None = None
    build: Build = Build()
    batch: Batch | None = None
    evidence: tuple[Evidence, ...] = ()

    @property
    def lineage(self) -> tuple[str, ...]:
        """The names of the recipes that this one extends, oldest first, and then its own."""
        return (*self.extends, self.name)

    def for_launcher(self) -> dict[str, Any]:
        """What hpcrun needs, as plain data with every key present."""
        return {"lineage": list(self.lineage)} | self.model_dump(
            mode="json",
            include={"name", "gpus", *Machine.model_fields},
            exclude={"storage": {"__all__": {"purpose"}}},
        )
