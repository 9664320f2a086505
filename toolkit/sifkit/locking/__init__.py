"""From a spec and a site to a lock."""

from sifkit.locking.update import Options, default_path, require_local_inputs, update_lock

__all__ = ["Options", "default_path", "require_local_inputs", "update_lock"]
