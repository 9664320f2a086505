"""Keep a lock in step with its spec."""

import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sifkit import bases
from sifkit.core import progress
from sifkit.core.errors import SifkitError, did_you_mean, redact
from sifkit.lockfile.file import LockFile, is_lock, read_lock
from sifkit.lockfile.model import FilePin, Lock, Target
from sifkit.packages import local
from sifkit.packages.fetcher import changed_since_locked
from sifkit.packages.source import source_digest
from sifkit.sites import Site, site_names
from sifkit.spec import Requirements, Spec, SpecFile

ADDRESS_FIELDS = (
    "channels", "conda", "explicit", "pip", "constraints",
    "index_url", "extra_index_urls", "find_links", "package_indexes", "base",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class LockOptions:
    upgrade: bool = False  # Forget the earlier pins.
    locked: bool = False  # Fail rather than change the lock.
    offline: bool = False
    allow_unfit: bool = False
    as_of: date | None = None


def default_path(spec: SpecFile, site: Site) -> Path:
    """Beside the spec: environment.yml has environment.lumi.lock."""
    path = spec.path.absolute()
    return spec.path.parent / f"{path.stem.lstrip('.')}.{site.name}.lock"


def update_lock(spec: SpecFile, site: Site, path: Path, options: LockOptions) -> LockFile:
    """The lock at `path`, written anew unless it is current. Pins that still fit are kept."""
    _check_site_names(spec, site)
    if options.as_of and options.as_of > date.today():
        raise SifkitError(f"{options.as_of} is in the future", hint="give --as-of a past day")
    target = Target(lineage=site.lineage, gpus=site.gpus, build=site.build)
    public, secret_urls = _without_credentials(spec.spec)
    files = _pin_files(spec, public.for_site(site.lineage))
    old = _read_earlier(path, options)
    why = _staleness(old, public, target, files, spec.folder, options)
    if old and not why:
        return LockFile(old, path, spec.folder, secret_urls)
    if options.locked:
        raise SifkitError(
            f"{path} is not current: {why}",
            hint=f"run `sifkit lock {spec.path} --site {site.name}`, and commit the lock",
        )

    from sifkit.locking.resolve import resolve

    with progress.task(f"Locking {spec.path} for {site.name}"):
        lock = resolve(
            spec,
            target,
            old,
            as_of=options.as_of,
            offline=options.offline,
            upgrade=options.upgrade,
            allow_unfit=options.allow_unfit,
            secret_urls=secret_urls,
        )
    lock = lock.model_copy(update={"spec": public, "files": files})
    written = LockFile(lock, path, spec.folder, secret_urls)
    written.write()
    return written


def _read_earlier(path: Path, options: LockOptions) -> Lock | None:
    if path.is_file() and path.stat().st_size and not is_lock(path):
        raise SifkitError(f"{path} exists and is not a sifkit lock", hint="choose another with -o")
    return read_lock(path).lock if is_lock(path) and not options.upgrade else None


def _staleness(
    lock: Lock | None,
    spec: Spec,
    target: Target,
    files: tuple[FilePin, ...],
    folder: Path,
    options: LockOptions,
) -> str | None:
    if lock is None:
        return "it does not exist"
    if lock.spec != spec:
        changed = [
            key for key in Spec.model_fields if getattr(lock.spec, key) != getattr(spec, key)
        ]
        return f"the spec's {', '.join(changed)} changed"
    if lock.target != target:
        return "the site's recipe changed"
    if options.as_of and options.as_of != lock.as_of:
        return "it is for another date"
    changed = [new.source for new in files if new not in lock.files] + _changed_sources(
        lock, folder
    )
    if lock.base and not bases.is_current(lock.base, folder):
        changed.append(lock.base.source)
    return f"{', '.join(changed)} changed" if changed else None


def require_local_inputs(file: LockFile) -> None:
    """Refuse a lock whose local files have changed, even if the cache has them as they were."""
    for copy in file.lock.files:
        source = file.folder / copy.source
        if not source.exists() or local.digest(source) != copy.sha256:
            raise changed_since_locked(source)
    if changed := _changed_sources(file.lock, file.folder):
        raise changed_since_locked(file.folder / changed[0])


def _changed_sources(lock: Lock, folder: Path) -> list[str]:
    return [p.path for p in lock.pypi if p.path and p.sha256 != source_digest(folder / p.path)]


def _pin_files(spec: SpecFile, requirements: Requirements) -> tuple[FilePin, ...]:
    for copy in requirements.files:
        if not (spec.folder / copy.source).exists():
            raise SifkitError(
                f"{spec.path}: cannot copy {copy.source}: there is no {spec.folder / copy.source}",
                hint="paths under `files` are relative to the spec",
            )
    return tuple(
        FilePin(**copy.dump(), sha256=local.digest(spec.folder / copy.source))
        for copy in requirements.files
    )


def _check_site_names(spec: SpecFile, site: Site) -> None:
    """A section for a site that we do not ship may be meant for the user's own recipe."""
    known = {*site_names(), *(name.lower() for name in site.lineage)}
    for name in sorted(spec.spec.sites.keys() - known):
        where, advice = spec.origins.get(f"sites.{name}", spec.path), did_you_mean(name, known)
        if advice.startswith("did you mean") and not name.startswith(tuple(known)):
            raise SifkitError(f"{where}: unknown site '{name}' under `sites`", hint=advice)
        progress.warn(f"{where}: `sites` has '{name}', which applies only to your own recipe")


def _without_credentials(spec: Spec) -> tuple[Spec, list[str]]:
    """The spec as a lock may hold it, and the addresses that were taken out."""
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
