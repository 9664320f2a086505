"""conda's environment.yml."""

import difflib
import re
from typing import Any

from sifkit.formats.text import SourceLocation, Text, TextFile, expect
from sifkit.formats.yaml_tree import items, load_yaml, scalar
from sifkit.spec.conda_entries import CondaEntry, add_channel, add_conda
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known
from sifkit.spec.other_platforms import adapt_to_linux, exported_on
from sifkit.spec.readers import requirements_txt

KEYS = ("name", "channels", "dependencies", "variables", "prefix")
SELECTORS = {"sel(linux)": True, "sel(unix)": True, "sel(osx)": False, "sel(win)": False}
EMPTY_PIP = "'pip:' is empty, so conda supplies what follows; indent the entries that are for pip"
COMMENT_SELECTOR = re.compile(r"#\s*+\[(?:win|osx|not (?:linux|unix))[^\]\n]*+\]")


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    document = load_yaml(source)
    packages: list[CondaEntry] = []
    prefix = ""
    for key, value in document.items():
        with draft.entry(key.at):
            match key.as_entry():
                case "name":
                    draft.name = re.split(r"[/\\]", scalar(value, key))[-1]
                case "channels":
                    draft.read_each((scalar(item, key) for item in items(value)), add_channel)
                case "dependencies":
                    packages = _read_dependencies(draft, value, key)
                case "variables":
                    read_variables(draft, value, key)
                case "prefix":
                    prefix = scalar(value, key)
                case _:
                    _ignore_key(draft, key, document)
    if "dependencies" not in document and not draft.shared.errors:
        raise source.at.error("has no 'dependencies'", hint="list the packages under that key")
    if system := exported_on(packages, prefix):
        adapt_to_linux(draft, packages, system, source.at)
    _note_comment_selectors(draft, source)


def _note_comment_selectors(draft: SpecDraft, source: TextFile) -> None:
    for number, line in enumerate(source.text.split("\n"), 1):
        if line.lstrip().startswith("-") and (selector := COMMENT_SELECTOR.search(line)):
            draft.notice(
                SourceLocation(source.path, number),
                f"'{selector[0]}' is only a comment to conda, so this line counts on Linux too",
            )


def _ignore_key(draft: SpecDraft, key: Text, document: dict[Text, Any]) -> None:
    """Other tools add their own keys. But a misspelt or misplaced key would lose packages."""
    if key == "pip":
        raise key.at.error("conda ignores 'pip' here; make it an entry of 'dependencies': `- pip:`")
    absent = [name for name in KEYS if name not in document]
    if near := difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.75):
        check_known("key", key, near, key.at)
    draft.notice(key.at, f"ignored '{key}'")


def _read_dependencies(draft: SpecDraft, value: object, key: Text) -> list[CondaEntry]:
    packages = []
    entries = items(value)
    for position, item in enumerate(entries, 1):
        for section, content in item.items() if isinstance(item, dict) else [(None, item)]:
            with draft.entry(key.at):
                if section is None or SELECTORS.get(section):
                    packages.append(add_conda(draft, scalar(content, key)))
                elif section.lower() == "pip":
                    if content is None and position < len(entries):
                        draft.notice(section.at, EMPTY_PIP)
                    lines = (scalar(line, section) for line in items(content))
                    draft.read_each(lines, requirements_txt.read_line)
                    draft.add_package("conda", "pip", section.at)  # As conda does.
                elif isinstance(content, Text) and section not in SELECTORS:
                    raise section.at.error(f"write {section}={content}, without the colon")
                elif re.match("pip|pypi|sel", section.lower()):  # A typing mistake, most likely.
                    check_known("section", section, ["pip", *SELECTORS], section.at)
                else:
                    draft.notice(section.at, f"ignored '{section}', as conda does")
    return [package for package in packages if package]


def read_variables(draft: SpecDraft, value: object, key: Text) -> None:
    for name, text in expect(value, dict, key).items():
        with draft.entry(name.at):
            draft.set_variable(name, scalar(text, name))
