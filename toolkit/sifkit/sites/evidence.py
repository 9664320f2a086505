"""How well a recipe's facts are known."""

from typing import Annotated, Literal

from pydantic import Field

from sifkit.core.model import Model


class Evidence(Model):
    """The standing of the facts under the dotted key `about`, such as `gpus.driver`.

    `documented` is stated by the site or a vendor, `seen` appears in public job scripts or logs,
    and `inferred` is reasoned but unchecked. `date` is the source's, or else when it was read.
    """

    about: str
    status: Literal["documented", "seen", "inferred"]
    date: Annotated[str, Field(pattern=r"^\d{4}(-\d\d){0,2}$")]
    note: str
