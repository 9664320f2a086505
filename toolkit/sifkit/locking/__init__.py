"""From a spec and a site to a lock."""

from sifkit.locking.update import LockOptions, default_path, require_local_inputs, update_lock

__all__ = ["LockOptions", "default_path", "require_local_inputs", "update_lock"]
