"""What the user wants, read from the file they already have."""

from sifkit.spec.model import Spec, SpecFile, Wishes
from sifkit.spec.reader import read_spec

__all__ = ["Spec", "SpecFile", "Wishes", "read_spec"]
