"""Find a recipe, read it, and merge it with the recipes that it extends."""

from pathlib import Path
from typing import Any

import yaml

from sifkit.errors import FormatError, SifkitError, did_you_mean
from sifkit.model import require_version
from sifkit.sites.site import Site

SHIPPED = Path(__file__).with_name("recipes")
MAX_SIZE, MAX_ALIASES = 1 << 18, 24
HINT = "`sifkit sites lumi` shows a complete recipe"


def site_names() -> list[str]:
    """Every shipped site."""
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def cluster_names() -> list[str]:
    """Every shipped site that is a cluster."""
    return [name for name in site_names() if name != "local"]


def load_site(name_or_path: str) -> Site:
    """The shipped site of that name, in any letter case, or else the recipe in that file."""
    return _load(_locate(name_or_path, Path()), ())


def _locate(name_or_path: str, folder: Path) -> Path:
    if name_or_path.lower() in site_names():
        return SHIPPED / f"{name_or_path.lower()}.yaml"
    path = folder / name_or_path
    if "/" in name_or_path or path.suffix in (".yaml", ".yml") or path.is_file():
        return path
    raise SifkitError(
        f"unknown site '{name_or_path}'",
        hint=f"{did_you_mean(name_or_path, site_names())} (a recipe file works too)",
    )


def _load(path: Path, descendants: tuple[Path, ...]) -> Site:
    data = {"name": path.stem, **_read(path)}
    if path.resolve() in descendants:
        raise FormatError(f"{path} extends itself", hint="remove one `extends`")
    if (base := data.pop("extends", None)) is not None:
        if not isinstance(base, str):
            raise FormatError(f"{path}: extends: name one site or recipe file", hint=HINT)
        parent = _load(_locate(base, path.parent), (*descendants, path.resolve()))
        inherited = [fact for fact in parent.evidence if not _overrides(data, fact.about)]
        data = _merge({**parent.dump(), "title": "", "evidence": []}, data)
        if isinstance(own := data.get("evidence", []), list):
            data |= {"evidence": [*inherited, *own]}
        data |= {"extends": parent.lineage}
    return Site.parse(_merge({}, data), path, hint=HINT)


def _merge(old: object, new: Any) -> Any:
    """Tables merge key by key, null removes a key, and anything else replaces what was there."""
    if not isinstance(new, dict):
        return new
    merged = dict(old) if isinstance(old, dict) else {}
    for key, value in new.items():
        merged[key] = _merge(merged.get(key), value)
    return {key: value for key, value in merged.items() if value is not None}


def _overrides(data: object, dotted_key: str) -> bool:
    for key in dotted_key.split("."):
        if not isinstance(data, dict):
            break
        if key not in data:
            return False
        data = data[key]
    return True


class _Loader(yaml.BaseLoader):
    """Leaves types to the model, so that `2.30` stays 2.30, and refuses repeated keys."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:  # They can expand without bound.
            problem = f"it has more than {MAX_ALIASES} aliases"
            raise yaml.MarkedYAMLError(None, None, problem, self.get_mark())
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(key.value)
        return mapping


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_SIZE + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise SifkitError(
            f"cannot read the site recipe {path}: {why}", hint="`sifkit sites` lists the sites"
        ) from None
    if len(text) > MAX_SIZE:
        raise FormatError(f"{path} is too large to be a site recipe", hint=HINT)
    try:
        data = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FormatError(f"{path}:{line}: {error.problem}", hint=HINT) from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise FormatError(f"{path} is not YAML text", hint="save it as UTF-8") from None
    if not isinstance(data, dict):
        raise FormatError(f"{path} is not a site recipe: it holds no keys", hint=HINT)
    if isinstance(version := data.get("version"), str) and version.isdecimal():
        data["version"] = int(version[:9])
    require_version(data, 1, path)
    return data
