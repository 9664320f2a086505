"""pixi's manifest: pixi.toml, or the [tool.pixi] tables of a pyproject.toml."""

from collections.abc import Iterator

from sifkit.formats.text import Text, TextFile
from sifkit.spec.conda_entries import PLATFORM, add_channel, add_conda
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known, normalize
from sifkit.spec.pip_entries import add_entry
from sifkit.spec.pip_tables import location_of, package_tables, table_entry
from sifkit.spec.projects import read_python, skip_if_source_missing
from sifkit.spec.readers.pyproject_dependencies import Dependencies
from sifkit.spec.readers.requirements_txt import add_index, apply_option, index_url
from sifkit.spec.tables import Table

TARGETS = ("unix", "linux", PLATFORM)  # A later one overrides an earlier one.
CONDA_TABLES = ("build-dependencies", "host-dependencies", "dependencies")
PYPI_OPTIONS = ("index-url", "extra-index-urls", "find-links")


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    _read_manifest(draft, Table.from_toml(source), choice, None)


def read_pyproject(draft: SpecDraft, document: Table, choice: SelectedExtras) -> None:
    """Here, the project's dependencies count too, and its extras and groups are features."""
    draft.name = normalize(document.text("project.name"))
    lists = Dependencies(draft, document, choice)
    lists.add_chosen()
    _read_manifest(draft, document.table("tool.pixi"), choice, lists)
    if "python" not in draft.values:
        read_python(draft, document.text("project.requires-python"))


def _read_manifest(
    draft: SpecDraft, manifest: Table, choice: SelectedExtras, lists: Dependencies | None
) -> None:
    workspace = manifest.table("workspace" if "workspace" in manifest else "project")
    chosen, at = normalize(choice.environment or "default"), manifest.source.at
    environments, defined = manifest.by_name("environments"), manifest.by_name("feature")
    check_known("environment", chosen, {"default", *environments.data}, at)
    name = workspace.text("name") or draft.name
    draft.name = f"{name}-{chosen}" if name and chosen != "default" else name

    environment = Table({"features": environments.data.get(chosen, [])}, manifest.source)
    if isinstance(environments.data.get(chosen), dict):
        environment = environments.table(chosen)
    features = []
    for feature in map(normalize, environment.texts("features")):
        if not (lists and _add_standard_list(lists, feature)):
            check_known("feature", feature, defined.data, at)
        features.append(defined.table(feature))
    if not environment.get("no-default-feature", bool):
        features.append(manifest)

    for part in (*features, workspace):
        for channel in part.members("channels"):
            is_table = isinstance(channel.data["channels"], dict)
            add_channel(draft, channel.text("channels.channel" if is_table else "channels"))
        _read_pypi_options(draft, part.table("pypi-options"))
    for feature_table in reversed(features):  # The first feature's variables win.
        _read_feature(draft, feature_table)
    if not any(draft.values.get(key) for key in ("python", "conda", "pip")) and environments.data:
        others = ", ".join(sorted(environments.data))
        draft.notice(at, f"choose one of its environments with --environment: {others}")


def _add_standard_list(lists: Dependencies, feature: str) -> bool:
    """Add the extra or dependency group of this name. False if there is none."""
    kinds = [kind for kind in ("extra", "group") if feature in lists.names(kind)]
    for kind in kinds:
        lists.add_optional(kind, feature)
    return bool(kinds)


def _for_linux(feature: Table, *keys: str) -> Iterator[Table]:
    parts = (feature, *(feature.table(f"target.{target}") for target in TARGETS))
    return (part.table(key) for part in parts for key in keys)


def _packages(feature: Table, *keys: str) -> list[tuple[Text, Table]]:
    listed = (pair for table in _for_linux(feature, *keys) for pair in package_tables(table))
    return list({name.lower(): (name, table) for name, table in listed}.values())


def _read_feature(draft: SpecDraft, feature: Table) -> None:
    for name, table in _packages(feature, *CONDA_TABLES):
        with draft.entry(name.at):
            add_conda(draft, Text(_match_spec(name, table), name.at))
    for name, table in _packages(feature, "pypi-dependencies"):
        with draft.entry(name.at):
            _add_pypi(draft, name, table)
    for activation in _for_linux(feature, "activation"):
        _read_activation(draft, activation)


def _match_spec(name: Text, table: Table) -> str:
    if url := table.text("url"):
        return f"{url}#{table.text('sha256') or table.text('md5')}".rstrip("#")
    if location_of(table):
        raise name.at.error(f"pixi builds {name} from source; put it in a channel, or remove it")
    channel, version, build = map(table.text, ("channel", "version", "build"))
    exact = f" {version or '*'} {build}" if build else f" {version}".removesuffix(" *")
    return f"{channel}::{name}{exact}" if channel else f"{name}{exact}"


def _add_pypi(draft: SpecDraft, name: Text, table: Table) -> None:
    if table.text("path") and skip_if_source_missing(draft, name, table.text("path")):
        return
    entry = table_entry(draft, name, table, table.text("version"), table.text("env-markers"))
    add_entry(draft, entry, name.at, editable=table.get("editable", bool))
    if index := table.text("index"):
        draft.put("package_indexes", entry.name, index_url(index))


def _read_pypi_options(draft: SpecDraft, options: Table) -> None:
    for url in options.texts("index-url"):
        add_index(draft, url, is_main=True)
    for url in options.texts("extra-index-urls"):
        add_index(draft, url, is_main=False)
    for link in options.tables("find-links"):
        apply_option(draft, "--find-links", link.text("url") or link.text("path"))
    for key in options.data:
        if key not in PYPI_OPTIONS:
            draft.notice(options.source.find(key).at, f"ignored '{key}' in [pypi-options]")


def _read_activation(draft: SpecDraft, activation: Table) -> None:
    advice = "set `variables` in a sifkit.yaml"
    for key, value in activation.get("env", dict).items():
        name = activation.source.find(key)
        if "$" in str(value):
            draft.notice(name.at, f"ignored {name}, which depends on other variables; {advice}")
        else:
            draft.set_variable(name, str(value))
    if activation.get("scripts", list):
        draft.notice(activation.source.at, f"ignored the activation scripts; {advice}")
