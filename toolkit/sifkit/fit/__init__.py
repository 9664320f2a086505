"""Whether an image fits a site: its device code, its toolkits and its shared libraries."""

from sifkit.fit.check import check_image
from sifkit.fit.report import Report

__all__ = ["Report", "check_image"]
