"""pixi.lock, read by rattler, the library that pixi uses to write it."""

import os
import re
from typing import TYPE_CHECKING, Any

from sifkit.core import cache
from sifkit.formats.text import Text, TextFile, expect
from sifkit.formats.yaml_tree import items, load_yaml, scalar
from sifkit.spec.conda_entries import PLATFORM, add_explicit
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known, existing_path, normalize
from sifkit.spec.pip_entries import add_pin, file_location, local_path, parse_entry
from sifkit.spec.projects import skip_if_source_missing
from sifkit.spec.readers.requirements_txt import apply_option, is_default_index
from sifkit.spec.tables import Table

if TYPE_CHECKING:
    from rattler.lock import LockedPackage, PypiLockedPackage


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    from rattler.lock import PypiLockedPackage

    key = Text("environments", source.at)
    environments = expect(load_yaml(source).get(key), dict, key)  # This also applies the limits.
    chosen = choice.environment or "default"
    check_known("environment", chosen, environments, source.at)
    _read_indexes(draft, expect(environments[chosen], dict, key))
    for package in _packages(source, chosen):
        name = source.find(package.name)
        with draft.entry(name.at):
            if isinstance(package, PypiLockedPackage):
                _add_pypi(draft, package, name)
            else:
                _add_conda(draft, package, name)
    _read_manifest(draft, source, chosen)


def _packages(source: TextFile, name: str) -> list["LockedPackage"]:
    from rattler import LockFile

    with cache.scratch() as folder:
        copy = folder / "pixi.lock"
        copy.write_text(source.text, encoding="utf-8")
        try:
            environment = LockFile.from_path(copy).environment(name)
        except Exception as error:  # rattler's exceptions share no base class.
            raise source.at.error(
                f"is not a valid pixi.lock: {error}", hint="delete it, and run `pixi lock`"
            ) from None
    for platform in environment.platforms() if environment else ():
        if environment and str(platform.subdir) == PLATFORM:
            return environment.packages(platform) or []
    raise source.at.error(
        f"the environment '{name}' is not locked for {PLATFORM}",
        hint=f"run: pixi workspace platform add {PLATFORM}",
    )


def _read_indexes(draft: SpecDraft, environment: dict[Text, Any]) -> None:
    for key, value in environment.items():
        if key == "indexes":
            for position, url in enumerate(scalar(item, key) for item in items(value)):
                if not is_default_index(url):
                    apply_option(draft, "--extra-index-url" if position else "--index-url", url)
        elif key == "find-links":
            for link in items(value):
                for place in expect(link, dict, key).values():
                    apply_option(draft, "--find-links", scalar(place, key))


def _add_conda(draft: SpecDraft, package: "LockedPackage", name: Text) -> None:
    url = package.location
    if not url.endswith((".conda", ".tar.bz2")):
        raise name.at.error(f"pixi builds {name} from source; put it in a channel and lock again")
    if "://" not in url:
        url = existing_path(Text(url, name.at)).resolve().as_uri()
    digest = _digest(package, "sha256") or _digest(package, "md5")
    add_explicit(draft, Text(f"{url}#{digest}" if digest else url, name.at))


def _add_pypi(draft: SpecDraft, package: "PypiLockedPackage", name: Text) -> None:
    place = package.location
    if git := re.fullmatch(r"(git\+[^?#]+)(\?[^#]*)?#(\w+)", place):
        subdirectory = re.search(r"subdirectory=[^&]+", git[2] or "")
        pin = f" @ {git[1]}@{git[3]}" + (f"#{subdirectory[0]}" if subdirectory else "")
    elif place.startswith(("direct+", "git+")):
        pin = f" @ {place.removeprefix('direct+')}"
    elif re.match(r"https?://", place):
        pin = f"=={package.version}"
    elif skip_if_source_missing(draft, name, local_path(place)):
        return
    else:
        pin = f" @ {file_location(local_path(place))}"
    add_pin(draft, parse_entry(draft, Text(name + pin, name.at)), name.at)
    # The hash of a local project covers only its metadata.
    if re.match(r"(direct\+)?https?://", place) and (digest := _digest(package, "sha256")):
        draft.add_hashes(normalize(name), [digest])


def _digest(package: "LockedPackage", algorithm: str) -> str:
    # With no hash at all, rattler gives an object whose properties raise AttributeError.
    digest: bytes | None = getattr(package.hashes, algorithm, None)
    return digest.hex() if digest else ""


def _read_manifest(draft: SpecDraft, source: TextFile, environment: str) -> None:
    """Read the name and activation settings, which are in pixi's manifest and not in the lock."""
    paths = (source.path.with_name(name) for name in ("pixi.toml", "pyproject.toml"))
    if path := next(filter(os.path.isfile, paths), None):
        manifest = TextFile.load(path)
        document = Table.from_toml(manifest)
        names = (document.text(f"{key}.name") for key in ("workspace", "project"))
        if name := next(filter(None, names), None):
            draft.name = name if environment == "default" else f"{name}-{environment}"
        if re.search(r"(?m)^\[[\w.-]*activation", manifest.text):
            draft.notice(manifest.at, "ignored [activation]; set `variables` in a sifkit.yaml")
