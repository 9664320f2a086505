"""The release, and the image layout that it gives to new locks."""

VERSION = "0.2.0"
LAYOUT = 2  # lockfile/layouts.py describes this layout and the earlier ones.
