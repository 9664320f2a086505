"""Make a lock from a spec and a site."""

from sifkit.lockfile.staleness import require_local_inputs
from sifkit.locking.local_pins import refresh_local
from sifkit.locking.options import LockOptions
from sifkit.locking.update import check_lock, default_path, update_lock

__all__ = [
    "LockOptions",
    "check_lock",
    "default_path",
    "refresh_local",
    "require_local_inputs",
    "update_lock",
]
