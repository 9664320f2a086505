"""pip's requirements format: a whole file, or the `pip` list in another format."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import partial

from sifkit.formats.text import Text, TextFile
from sifkit.spec.conda_entries import set_python
from sifkit.spec.draft import SelectedExtras, SpecDraft, check_known, existing_path, normalize
from sifkit.spec.pip_entries import add_entry, holds_on_linux, local_path, parse_entry
from sifkit.spec.variables import expand_variables

SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
SWITCHES = {"--pre": "pre", "--no-index": "no_index", "--no-deps": "no_deps"}
NO_EFFECT = ("--require-hashes", "--prefer-binary", "--no-cache-dir", "--upgrade", "-U")
IGNORED = ("--trusted-host", "--use-feature")
WITH_VALUE = (*SHORT.values(), *IGNORED, "--extra-index-url", "--no-binary", "--only-binary")
LEGACY_DEFAULT_INDEX = re.compile(r"https?://pypi\.python\.")  # Older Pipfiles all name it.


def read(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    draft.read_each(source.lines(), read_line)


def read_line(draft: SpecDraft, line: Text, *, constraint: bool = False) -> None:
    line = expand_variables(line.as_entry())
    start = re.search(r"(^|\s)--?[A-Za-z]", line)
    split = start.start() if start else len(line)
    requirement, options = Text(line[:split].strip(), line.at), Text(line[split:], line.at)
    if requirement:
        _read_requirement(draft, requirement, options, constraint)
    elif editable := re.fullmatch(r"(?:-e|--editable=?)\s*+(.+)", options):
        location = editable[1].strip("\"'")
        if re.fullmatch(r"\w[\w.-]*(\[.*\])?", location):  # After -e, a bare word is a folder.
            location = f"./{location}"
        add_entry(draft, parse_entry(draft, Text(location, line.at)), line.at, editable=True)
    else:
        for option, value in _options(options):
            apply_option(draft, option, value)


def _read_requirement(draft: SpecDraft, text: Text, options: Text, constraint: bool) -> None:
    entry = parse_entry(draft, text)
    digests = [_digest(option, value) for option, value in _options(options)]
    if digests and not entry.name:
        raise text.at.error(f"a hash needs the package's name; write NAME @ {text}")
    draft.add_hashes(entry.name, digests)
    if constraint:
        draft.add_package("constraints", str(entry), text.at)
    elif entry.name == "python" and entry.versions:
        if holds_on_linux(entry.marker, text.at):
            set_python(draft, Text(entry.versions, text.at), pep440=True)
            draft.notice(text.at, f"using '{text}' as the version of Python")
    elif str(entry) == "pkg-resources==0.0.0":
        draft.notice(text.at, f"left out '{text}', which Debian's pip lists but no index has")
    else:
        add_entry(draft, entry, text.at)


def _digest(option: str, value: Text) -> str:
    if option != "--hash":
        raise value.at.error(f"pip ignores {option} after a package; put it on a line of its own")
    return sha256(value)


def sha256(value: Text) -> str:
    digest = value.lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise value.at.error(f"'{value}' is not a SHA-256; write sha256: and 64 hex digits")
    return digest


def _options(text: Text) -> Iterator[tuple[str, Text]]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        words = iter(list(lexer) if re.search("[\"']", text) else text.split())
    except ValueError:
        raise text.at.error("a quotation mark is not closed") from None
    for word in words:
        option, _, value = (word[:2], "", word[2:]) if word[:2] in SHORT else word.partition("=")
        option = SHORT.get(option, option)
        if not option.startswith("-"):
            raise text.at.error(
                f"'{word}' follows an option; give it its own line, or quote a path with spaces"
            )
        if option in ("--config-settings", "-C", "--global-option", "--install-option"):
            raise text.at.error(f"{option} is not supported; build a wheel and list that instead")
        check_known("option", option, (*WITH_VALUE, *SWITCHES, *NO_EFFECT, "--hash"), text.at)
        if option not in (*SWITCHES, *NO_EFFECT) and not (value := value or next(words, "")):
            raise text.at.error(f"{option} needs a value")
        yield option, Text(value, text.at)


def apply_option(draft: SpecDraft, option: str, value: Text) -> None:
    match option:
        case "--requirement" | "--constraint":
            include(draft, value, constraint=option == "--constraint")
        case "--index-url":
            url = index_url(value)
            if draft.values.get("index_url", url) != url:
                draft.notice(value.at, "this index replaces the one named earlier, as in pip")
            draft.values["index_url"] = url
        case "--extra-index-url":
            draft.add("extra_index_urls", index_url(value))
        case "--find-links" if re.match(r"https?://", value):
            draft.add("find_links", value)
        case "--find-links":
            draft.add(
                "find_links", draft.relative(existing_path(Text(local_path(value), value.at)))
            )
        case "--no-binary" | "--only-binary":
            key = option[2:].replace("-", "_")
            for name in value.split(","):
                if name == ":none:":
                    draft.values[key] = []
                elif name:
                    draft.add(key, normalize(name))
        case "--hash" | "--editable":
            raise value.at.error(f"{option} is out of place; is a backslash or line break missing?")
        case _ if option in SWITCHES:
            draft.values[SWITCHES[option]] = True
        case _ if option in IGNORED:
            draft.notice(value.at, f"ignored {option}")


def add_index(draft: SpecDraft, url: Text, *, is_main: bool) -> None:
    """Add an index that another tool lists. The default one is left to the user's settings."""
    if not is_default_index(url) and not LEGACY_DEFAULT_INDEX.match(url):
        option = "--index-url" if is_main else "--extra-index-url"
        apply_option(draft, option, expand_variables(url))


def index_url(value: Text) -> str:
    if re.fullmatch(r"https?://\S+", value):
        return value.rstrip("/")
    return existing_path(Text(local_path(value), value.at)).resolve().as_uri()


def is_default_index(url: str) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # Slow to import, and only locks need it.

    return url.rstrip("/") == PYPI_SIMPLE_ENDPOINT.rstrip("/")


def include(draft: SpecDraft, name: Text, *, constraint: bool = False) -> None:
    if re.match(r"https?://", name):
        raise name.at.error(f"{name} may change at any time; download it and include the copy")
    path = existing_path(Text(local_path(name), name.at))
    key = (os.path.realpath(path), "constraints" if constraint else "pip")
    if key not in draft.included:
        with draft.opening(path, name.at) as source:
            draft.read_each(source.lines(), partial(read_line, constraint=constraint))
        draft.included.add(key)
