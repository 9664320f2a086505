"""A segment is one package or base layer, compressed once and then copied into any image."""

from sifkit.segments.cache import SegmentCache
from sifkit.segments.segment import Segment
from sifkit.segments.sink import FolderSink, Sink
from sifkit.segments.tree import Tree

__all__ = ["FolderSink", "Segment", "SegmentCache", "Sink", "Tree"]
