"""Make a lock from a spec and a site."""

from sifkit.lockfile.staleness import require_local_inputs
from sifkit.locking.options import LockOptions
from sifkit.locking.update import default_path, update_lock

__all__ = ["LockOptions", "default_path", "require_local_inputs", "update_lock"]
