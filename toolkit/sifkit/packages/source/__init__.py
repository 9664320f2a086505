"""Packages that come as source: archives, git repositories and the user's own projects."""

from sifkit.lockfile.project import source_digest

__all__ = ["source_digest"]
