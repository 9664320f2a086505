"""The format of a sifkit image, and its reader."""

from sifkit.imagefile.reader import ImageFile, open_image

__all__ = ["ImageFile", "open_image"]
