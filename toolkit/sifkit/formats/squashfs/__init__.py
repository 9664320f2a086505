"""Squashfs 4.0, written in two independent halves so that compressed data can be reused.

    superblock | data blocks and fragments ... | inodes | directories | fragment and id tables
                 `DataWriter`, any number        `write_tables`, once

The data half holds no file names and no addresses, so it can be placed anywhere in an image.
"""

from sifkit.formats.squashfs.data import DataWriter
from sifkit.formats.squashfs.filesystem import FileSystem
from sifkit.formats.squashfs.layout import EPOCH, Fragment, Inode, InodeKind
from sifkit.formats.squashfs.reader import Squashfs
from sifkit.formats.squashfs.tables import write_tables

__all__ = [
    "EPOCH",
    "DataWriter",
    "FileSystem",
    "Fragment",
    "Inode",
    "InodeKind",
    "Squashfs",
    "write_tables",
]
