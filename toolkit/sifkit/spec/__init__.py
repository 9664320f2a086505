"""What the user wants, read from the file they already have."""

from sifkit.spec.model import Requirements, Spec, SpecFile
from sifkit.spec.reader import read_spec

__all__ = ["Requirements", "Spec", "SpecFile", "read_spec"]
