"""Whether a lock still matches its spec, its site and the local files that it names."""

from datetime import date
from pathlib import Path

from sifkit.core.errors import SifkitError
from sifkit.lockfile.file import LockFile
from sifkit.lockfile.local import copy_digest
from sifkit.lockfile.model import FilePin, Lock, Target
from sifkit.lockfile.pins import PypiPin
from sifkit.lockfile.project import source_digest
from sifkit.spec.model import Spec


def changed_request(lock: Lock, spec: Spec, target: Target, as_of: date | None) -> str | None:
    """How the spec, the site or the date differs from what was locked. None if they do not."""
    if lock.spec != spec:
        keys = [key for key in Spec.model_fields if getattr(lock.spec, key) != getattr(spec, key)]
        return f"the spec's {', '.join(keys)} changed"
    if lock.target != target:
        return "the site's recipe changed"
    return "it is for another date" if as_of and as_of != lock.as_of else None


def changed_sources(lock: Lock, folder: Path) -> list[str]:
    """The local projects and package files that are missing, or changed since they were locked."""
    return [pin.path for pin in lock.pypi if pin.path and _has_changed(pin, folder / pin.path)]


def require_local_inputs(file: LockFile) -> None:
    """Refuse a lock whose local files have changed, even if the cache has their old content."""
    for pin in file.lock.files + file.lock.pypi:
        require_unchanged(pin, file.folder)


def require_unchanged(pin: FilePin | PypiPin, folder: Path) -> None:
    """Fail if `pin` names a local file or folder that is missing or has changed."""
    name = pin.source if isinstance(pin, FilePin) else pin.path
    if name is not None and _has_changed(pin, folder / name):
        raise SifkitError(
            f"{folder / name} is missing, or has changed since it was locked",
            hint="restore it, or build from the spec, which updates the lock",
        )


def _has_changed(pin: FilePin | PypiPin, path: Path) -> bool:
    digest = copy_digest if isinstance(pin, FilePin) else source_digest
    return not path.exists() or digest(path) != pin.sha256
