"""Read the user's environment file into a `Spec`. To add a format, start in `formats.py`."""

from sifkit.spec.load import read_spec
from sifkit.spec.model import ImageSpec, Requirements, Spec, SpecFile

__all__ = ["ImageSpec", "Requirements", "Spec", "SpecFile", "read_spec"]
