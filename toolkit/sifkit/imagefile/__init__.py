"""What a sifkit image holds, and the one reader of it."""

from sifkit.imagefile.reader import ImageFile, open_image

__all__ = ["ImageFile", "open_image"]
