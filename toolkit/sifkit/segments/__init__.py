"""Segments: one package or base layer each, compressed once and linked into any image."""

from sifkit.segments.cache import Workshop
from sifkit.segments.segment import Segment
from sifkit.segments.sink import FolderSink, Sink
from sifkit.segments.tree import Tree

__all__ = ["FolderSink", "Segment", "Sink", "Tree", "Workshop"]
