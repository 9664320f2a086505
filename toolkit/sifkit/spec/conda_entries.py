"""One conda package, channel or Python version, as the spec writes it.

Match specs are only taken apart here, because importing rattler would slow a build that has
nothing to do. The solver has the last word on them.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from sifkit.formats.text import Text
from sifkit.spec.draft import Draft, existing
from sifkit.spec.limits import check_length
from sifkit.spec.placeholders import expand_variables

PLATFORM = "linux-64"
DEFAULT_CHANNEL = "conda-forge"
DEFAULTS = ("defaults", "main", "pkgs/main")

CLAUSE = r"\(*+(?:[<>=!~]=|[<>=])?(?:\d++!)?[\w*][\w.*+]*+\)*+"
VERSIONS = rf"{CLAUSE}(?:[,|]{CLAUSE})*+"
MATCH_SPEC = re.compile(
    rf"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.-]*+)"
    rf"(?:(?: |(?=[<>=!~]))(?P<versions>{VERSIONS})(?:[ =](?P<build>[\w.*+]++))?)?"
    r" ?(?P<brackets>\[\w+=[^\]]+\])?",
    re.ASCII,
)
PACKAGE_URL = re.compile(
    r"(?P<url>(?:https?|file)://\S+/(?P<subdir>[^/]+)/(?P<file>[^/#]+)\.(?:conda|tar\.bz2))"
    r"(?:#(?:md5:)?(?P<md5>[0-9a-f]{32})|#(?:sha256:)?(?P<sha256>[0-9a-f]{64}))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CondaEntry:
    text: Text
    name: str
    build: str


def add_conda(draft: Draft, text: Text) -> CondaEntry | None:
    """Add a match spec. Returns its parts, unless it turned out to be another kind of entry."""
    text = text.tidy()
    check_length(text, text.at)
    if PACKAGE_URL.fullmatch(text):
        add_explicit(draft, text)
        return None
    spec = _squeeze(text)
    found = MATCH_SPEC.fullmatch(spec)
    if not found or not re.match(r"[^A-Za-z]|$", found["versions"] or ""):
        raise text.at.fault(f"'{text}' is not a conda package; {_advice(text)}")
    name, build = found["name"].lower(), found["build"] or ""
    channel = found["channel"] or ""
    if channel in DEFAULTS:
        draft.notice(text.at, f"{name} is taken from {DEFAULT_CHANNEL}, not from '{channel}'")
        channel = ""
    if name == "python" and found["versions"]:
        set_python(draft, Text(found["versions"], text.at))
    if name != "python" or channel or build or found["brackets"]:
        entry = f"{channel}{'::' if channel else ''}{name}{spec[found.end('name') :]}"
        draft.add_package("conda", entry, text.at)
    return CondaEntry(text, name, build)


def _squeeze(text: str) -> str:
    return re.sub(r" ?([<>=!~,|]+) ?", r"\1", " ".join(text.split()))


def _advice(text: str) -> str:
    if re.match(r"-[a-z-]|git\+|\.", text) or re.search(r"[;@]|\[[\w,]+\]", text):
        return "it looks like one for pip, so move it to the `pip:` list"
    if re.search(r"(^|\s)-\s*\w", text):
        return "start each entry with '- ', indented like the others"
    return "write one to a line, such as numpy, numpy=2.1 or numpy>=2,<3"


def python_version(text: Text, *, pep440: bool = False) -> str:
    """A version of Python as a conda spec in which "3.12" stands for any 3.12.x."""
    check_length(text, text.at)
    spec = _squeeze(text)
    if not re.fullmatch(VERSIONS, spec, re.ASCII) or not re.match(r"[(<>=!~]*[\d*]", spec):
        raise text.at.fault(f"'{text}' is not a version of Python; write 3.12 or >=3.10,<3.13")
    if series := re.fullmatch(r"=?([\d.]*\d)(?:\.?\*)?|==([\d.]*\d)\.\*", spec):
        return series[1] or series[2]
    # Whoever asks pip for Python ==3.11 means the series; conda's users know that it does not.
    return spec[2:] if pep440 and re.fullmatch(r"==\d+\.\d+", spec) else spec


def set_python(draft: Draft, text: Text, *, pep440: bool = False) -> None:
    version = python_version(text, pep440=pep440)
    earlier = draft.values.get("python", version)
    if earlier != version:
        raise text.at.fault(f"Python is named twice, as {earlier} and as {version}; keep one")
    draft.values["python"] = version


def add_explicit(draft: Draft, text: Text) -> None:
    check_length(text, text.at)
    found = PACKAGE_URL.fullmatch(expand_variables(text))
    if not found:
        raise text.at.fault(
            f"'{text}' is not the URL of a conda package, with an optional #MD5 or #SHA256",
            hint="`conda list --explicit --md5` writes such a list",
        )
    if found["subdir"] not in (PLATFORM, "noarch"):
        raise text.at.fault(
            f"{found['file']} is built for {found['subdir']}, not {PLATFORM}",
            hint="export on Linux, or run: conda env export --from-history > environment.yml",
        )
    digest = f"#sha256:{found['sha256']}" if found["sha256"] else f"#{found['md5'] or ''}"
    draft.add_package("explicit", found["url"] + digest.lower().rstrip("#"), text.at)
    if python := re.fullmatch(r"python-(\d[\w.]*)-[^-]+", unquote(found["file"])):
        draft.values["python"] = python[1]


def add_channel(draft: Draft, text: Text) -> None:
    channel = expand_variables(text.tidy())
    if channel.lower() in DEFAULTS:
        draft.notice(
            text.at,
            f"{DEFAULT_CHANNEL} is used in place of '{channel}', whose licence may require "
            "payment; to use it all the same, list it by its full URL",
        )
    elif channel.startswith((".", "/", "~")):
        draft.add("channels", existing(channel).resolve().as_uri())
    elif "://" in channel:
        draft.add("channels", channel.rstrip("/"))
    elif re.fullmatch(r"\w[\w./-]*", channel, re.ASCII):
        owner, slash, label = channel.rstrip("/").partition("/")
        draft.add("channels", f"{owner.lower()}{slash}{label}")
    else:
        raise text.at.fault(f"'{text}' is not the name, URL or path of a channel")


def settle_channels(listed: list[str]) -> list[str]:
    """The channels that need saying: conda-forge is searched last whether it is listed or not."""
    channels = [name for name in dict.fromkeys(listed) if name != "nodefaults"]
    return channels[:-1] if channels[-1:] == [DEFAULT_CHANNEL] else channels
