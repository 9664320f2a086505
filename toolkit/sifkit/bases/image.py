"""A base from a registry, pulled without a daemon."""

from pathlib import Path

from sifkit.bases.packing import pack, require_space
from sifkit.bases.reference import RegistryReference
from sifkit.context import BuildContext
from sifkit.core import progress
from sifkit.lockfile.base import BasePin, Layer
from sifkit.segments import Segment
from sifkit.segments.writer import SegmentWriter


class RegistryImage:
    def pin(self, source: str, context: BuildContext, upgrade: bool) -> BasePin:
        from sifkit.bases.manifests import resolve
        from sifkit.bases.registry import Repository

        return resolve(source, Repository(RegistryReference.parse(source), context.downloader))

    def layers(self, base_pin: BasePin, context: BuildContext) -> list[Segment]:
        from sifkit.bases.registry import Repository
        from sifkit.bases.tarball import copy_layer

        repository = Repository(RegistryReference.parse(base_pin.source), context.downloader)

        def fill(name: str, layer: Layer, writer: SegmentWriter) -> None:
            progress.note(f"Pulling {name} ({progress.human_size(layer.size)})")
            with repository.blob(name, layer.digest).open("rb") as file:
                copy_layer(file, writer)

        require_space(base_pin, context)
        return pack(base_pin, context, fill)

    def is_current(self, base_pin: BasePin, folder: Path) -> bool:
        return True


HANDLER = RegistryImage()
