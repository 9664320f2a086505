"""Segments: one package or base layer each, compressed once and linked into any image."""

from sifkit.segments.segment import DEFAULT_PACKER, Packer, Segment
from sifkit.segments.sink import FolderSink, Sink
from sifkit.segments.tree import Tree
from sifkit.segments.workshop import Workshop

__all__ = ["DEFAULT_PACKER", "FolderSink", "Packer", "Segment", "Sink", "Tree", "Workshop"]
