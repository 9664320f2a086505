"""Whether an image fits a site: its device code, its toolkits and its shared libraries."""

from sifkit.checking.image import check_image
from sifkit.checking.report import Checked

__all__ = ["Checked", "check_image"]
