"""From a spec and a site to a lock."""

from sifkit.locking.file import LockFile, is_lock, parse_lock, read_lock
from sifkit.locking.model import Lock
from sifkit.locking.update import Options, default_path, require_local_inputs, update_lock

__all__ = [
    "Lock",
    "LockFile",
    "Options",
    "default_path",
    "is_lock",
    "parse_lock",
    "read_lock",
    "require_local_inputs",
    "update_lock",
]
