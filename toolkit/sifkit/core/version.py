"""The release, and the image layouts that releases write."""

VERSION = "0.2.0"

# Any change to the bytes that a lock gives is a new layout.
LAYOUT = 1
