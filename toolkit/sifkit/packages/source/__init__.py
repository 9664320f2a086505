"""Packages that come as source: archives, git repositories and the user's own projects."""

from sifkit.packages.source.project import source_digest

__all__ = ["source_digest"]
