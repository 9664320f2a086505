"""Bases that others made: a registry image, a SIF, a Dockerfile or a definition file."""

from sifkit.bases.kinds import is_current, layers, pin, preflight
from sifkit.bases.python import BasePython, Distribution
from sifkit.bases.system import BaseContents, SystemPackage, SystemPackages, survey

__all__ = [
    "BaseContents",
    "BasePython",
    "Distribution",
    "SystemPackage",
    "SystemPackages",
    "is_current",
    "layers",
    "pin",
    "preflight",
    "survey",
]
