"""What a lock says about building one package from source."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

from sifkit.core.model import Model
from sifkit.lockfile.pins import PypiPin, Word
from sifkit.spec.model import check_variable_name


class SourceBuild(Model):
    """Locks of format version 1 have none of these. Their builds take the newest build tools."""

    name: Word
    from_image: tuple[Word, ...] = ()  # The image's packages that the build uses, such as torch.
    nvcc: bool = False  # Whether it may use the nvcc in the lock's toolchain.
    in_base: bool = False  # Whether it runs in a container, with the base's own compilers.
    targets: tuple[Word, ...] = ()  # The GPUs to compile for: "9.0" or "gfx90a".
    variables: Mapping[Annotated[str, AfterValidator(check_variable_name)], str] = {}
    requires: tuple[PypiPin, ...] = ()  # Its other build requirements, and all that they require.
