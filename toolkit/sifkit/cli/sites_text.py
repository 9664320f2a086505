"""The reports of `sifkit sites`."""

import textwrap
from collections.abc import Iterable

import yaml

from sifkit.cli.common import print_table
from sifkit.sites.site import Site

LEGEND = """\
# documented: stated by the site or a vendor. seen: in public job scripts or logs.
# inferred: reasoned, but unchecked. `hpcrun --doctor` checks a recipe against the real machine."""


def print_overview(sites: Iterable[Site], here: str) -> None:
    rows = [("SITE", "SCHEDULER", "GPUS", "DESCRIPTION")]
    for site in sites:
        names = [model.name for model in site.gpus.models] if site.gpus else ["-"]
        gpus = names[0] if len(names) == 1 else f"{len(names)} kinds"
        title = f"{site.title} [detected]" if site.name == here else site.title
        rows.append((site.name, site.batch.scheduler if site.batch else "-", gpus, title))
    print_table(rows)


def recipe_text(site: Site) -> str:
    """The merged recipe as YAML, with its evidence as comments under each section."""
    data = site.dump()
    head: dict[str, object] = {key: data.pop(key) for key in ("name", "title") if key in data}
    parents = f"# Extends {', '.join(data.pop('extends'))}.\n" if site.extends else ""
    data.pop("evidence", None)
    topics = [fact.about.partition(".")[0] for fact in site.evidence]
    sections = [_yaml(head) + parents]
    for key in dict.fromkeys([*data, *topics]):
        notes = [
            _comment(f"{fact.about} [{fact.status}, {fact.date}] {fact.note}")
            for fact, topic in zip(site.evidence, topics, strict=True)
            if topic == key
        ]
        sections.append((_yaml({key: data[key]}) if key in data else "") + "".join(notes))
    return "\n".join([*sections, LEGEND] if site.evidence else sections).rstrip()


def _yaml(data: dict[str, object]) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=100)


def _comment(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="#   ") + "\n"
