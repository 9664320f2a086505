"""The lock: its model, its file, and whether it is current."""

from sifkit.lockfile.file import LockFile, is_lock, parse_lock, read_lock
from sifkit.lockfile.model import Lock

__all__ = ["Lock", "LockFile", "is_lock", "parse_lock", "read_lock"]
