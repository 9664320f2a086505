"""conda's environment.yml."""

import difflib
import re
from typing import Any

from sifkit.formats.text import Text, TextFile, expect
from sifkit.formats.yaml_tree import items, load_yaml, scalar
from sifkit.spec.conda_entries import PLATFORM, CondaEntry, add_channel, add_conda
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known
from sifkit.spec.readers import requirements_txt

KEYS = ("name", "channels", "dependencies", "variables", "prefix")
SELECTORS = {"sel(linux)": True, "sel(unix)": True, "sel(osx)": False, "sel(win)": False}
ONLY_ON = {
    "Windows": r"vc|vc14_runtime|vs20\d\d_runtime|ucrt|(py)?winpty|m2w?(64)?-.+|.+_win-64",
    "macOS": r"python\.app|pyobjc-.+|.+_osx-(arm)?64",
    "another processor": r"ld_impl_linux-(aarch64|ppc64le)",
}
PREFIXES = {"Windows": r"[A-Za-z]:[\\/]", "macOS": r"/Users/|/opt/homebrew/"}
EMPTY_PIP = "'pip:' is empty, so conda supplies what follows; indent the entries that are for pip"
PORTABLE_BUILD = re.compile(r"(pyh[0-9a-f]{7}_|py_)?\d*|.*\*.*")  # Empty, noarch or a pattern.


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
    _refuse_other_platform(draft, packages, prefix)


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
                else:
                    check_known("section", section, ["pip", *SELECTORS], section.at)
    return [package for package in packages if package]


def read_variables(draft: SpecDraft, value: object, key: Text) -> None:
    for name, text in expect(value, dict, key).items():
        with draft.entry(name.at):
            draft.set_variable(name, scalar(text, name))


def _refuse_other_platform(draft: SpecDraft, packages: list[CondaEntry], prefix: str) -> None:
    """If the file was exported on another platform, report each pin that cannot work on Linux."""
    if any(package.name == f"ld_impl_{PLATFORM}" for package in packages):
        return
    native = {
        package.name: system
        for package in packages
        for system, names in ONLY_ON.items()
        if re.fullmatch(names, package.name)
    }
    systems = list(native.values())
    systems += [system for system, start in PREFIXES.items() if re.match(start, prefix)]
    # Linux has libcxx too, but for an export from Linux we have already returned above.
    if any(package.name == "libcxx" and package.build for package in packages):
        systems.append("macOS")
    hint = "on the machine that has the environment, run: conda env export --from-history"
    for package in packages if systems else ():
        if package.name in native:
            problem = f"exists only for {native[package.name]}; remove it"
        elif not PORTABLE_BUILD.fullmatch(package.build):
            portable = package.text.removesuffix(package.build).rstrip("= ")
            problem = f"pins a build for {systems[0]}; write {portable}"
        else:
            continue
        draft.shared.errors.append(package.text.at.error(f"'{package.text}' {problem}", hint=hint))
