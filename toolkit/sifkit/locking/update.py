"""Write a new lock for a spec, unless its lock is current."""

import re
from datetime import date
from pathlib import Path

from sifkit import bases
from sifkit.core import progress
from sifkit.core.errors import SifkitError, did_you_mean, redact
from sifkit.lockfile.file import LockFile, is_lock, read_lock
from sifkit.lockfile.local import copy_digest
from sifkit.lockfile.model import FilePin, Lock, Target
from sifkit.lockfile.staleness import changed_request, changed_sources
from sifkit.locking.options import LockOptions
from sifkit.sites import Site, site_names
from sifkit.spec import Requirements, Spec, SpecFile

ADDRESS_FIELDS = (
    "channels", "conda", "explicit", "pip", "constraints",
    "index_url", "extra_index_urls", "find_links", "package_indexes", "base",
)  # fmt: skip


def default_path(spec: SpecFile, site: Site) -> Path:
    """The lock is next to the spec: for environment.yml on LUMI, it is environment.lumi.lock."""
    path = spec.path.absolute()
    return spec.path.parent / f"{path.stem.lstrip('.')}.{site.name}.lock"


def update_lock(spec: SpecFile, site: Site, path: Path, options: LockOptions) -> LockFile:
    """Return the lock at `path`. If it is stale, rewrite it, and keep the pins that still fit."""
    _check_site_names(spec, site)
    if options.as_of and options.as_of > date.today():
        raise SifkitError(
            f"{options.as_of} is in the future", hint="give --as-of a date in the past"
        )
    target = Target.of(site)
    public, secret_urls = _without_credentials(spec.spec)
    files = _pin_files(spec, public.for_site(site.lineage))
    old = _read_earlier(path, options)
    why: str | None = "it does not exist"
    if old:
        why = changed_request(old, public, target, options.as_of)
        why = why or _changed_files(old, files, spec.folder)
        if not why:
            if old.target != target:
                progress.note(
                    f"note: sifkit {old.sifkit} wrote {path}, and the recipe of {site.name} has "
                    "been updated since; `sifkit lock --upgrade` applies the new recipe"
                )
            return LockFile(old, path, spec.folder, secret_urls)
    if options.locked:
        raise SifkitError(
            f"{path} is not current: {why}",
            hint=f"run `sifkit lock {spec.path} --site {site.name}`, and commit the lock",
        )

    from sifkit.locking.resolve import resolve

    with progress.task(f"Locking {spec.path} for {site.name}"):
        lock = resolve(spec, target, old, options, secret_urls)
    lock = lock.model_copy(update={"spec": public, "files": files})
    written = LockFile(lock, path, spec.folder, secret_urls)
    written.write()
    return written


def _read_earlier(path: Path, options: LockOptions) -> Lock | None:
    if not path.is_file() or not path.stat().st_size:
        return None
    if not is_lock(path):
        raise SifkitError(f"{path} exists and is not a sifkit lock", hint="choose another with -o")
    return None if options.upgrade else read_lock(path).lock


def _changed_files(lock: Lock, files: tuple[FilePin, ...], folder: Path) -> str | None:
    changed = [pin.source for pin in files if pin not in lock.files] + changed_sources(lock, folder)
    if lock.base and not bases.is_current(lock.base, folder):
        changed.append(lock.base.source)
    return f"{', '.join(changed)} changed" if changed else None


def _pin_files(spec: SpecFile, requirements: Requirements) -> tuple[FilePin, ...]:
    for copy in requirements.files:
        if not (spec.folder / copy.source).exists():
            raise SifkitError(
                f"{spec.path}: cannot copy {copy.source}: there is no {spec.folder / copy.source}",
                hint="paths under `files` are relative to the spec",
            )
    return tuple(
        FilePin(**copy.dump(), sha256=copy_digest(spec.folder / copy.source))
        for copy in requirements.files
    )


def _check_site_names(spec: SpecFile, site: Site) -> None:
    """Refuse a misspelt site name. Only warn about others, which may be the user's own recipes."""
    known = {*site_names(), *(name.lower() for name in site.lineage)}
    for name in sorted(spec.spec.sites.keys() - known):
        where, advice = spec.origins.get(f"sites.{name}", spec.path), did_you_mean(name, known)
        if advice.startswith("did you mean") and not name.startswith(tuple(known)):
            raise SifkitError(f"{where}: unknown site '{name}' under `sites`", hint=advice)
        progress.warn(f"{where}: `sites` has '{name}', which applies only to your own recipe")


def _without_credentials(spec: Spec) -> tuple[Spec, list[str]]:
    """Return the spec with credentials removed from its URLs, and the URLs as they were."""
    secret_urls = []

    def clean(value: object) -> object:
        if isinstance(value, str) and redact(value) != value:
            secret_urls.extend(re.findall(r"https?://[^\s#]+", value))
            return redact(value)
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        return [clean(item) for item in value] if isinstance(value, list) else value

    data = spec.dump()
    for requirements in (data, *data.get("sites", {}).values()):
        requirements.update(
            {key: clean(requirements[key]) for key in ADDRESS_FIELDS if key in requirements}
        )
    return Spec.model_validate(data), secret_urls
