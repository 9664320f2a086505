"""Which format a file has, and which file speaks for a folder."""

import os
import re
from pathlib import Path

from sifkit.core.errors import FormatError
from sifkit.formats.text import Source, SourceLocation
from sifkit.spec.pyproject import POETRY_EXPORT

# In order of preference. A lock comes before the file that it was made from.
SPEC_NAMES = (
    "sifkit.yaml",
    "sifkit.yml",
    "pixi.lock",
    "uv.lock",
    "pylock.toml",
    "environment.yml",
    "environment.yaml",
    "pyproject.toml",
    "requirements.txt",
    "requirements.in",
    "conda-lock.yml",
    "pixi.toml",
    "Pipfile",
    ".venv",
    "venv",
)
# Lines that give a format away; the first format to have all of its lines wins.
SIGNS = {
    "explicit": [r"(?i:@EXPLICIT)\s"],
    "conda-lock": [r"metadata:", r"content_hash:"],
    "pixi.lock": [r"environments:", r"packages:", r"version:"],
    "pylock": [r"lock-version *="],
    "poetry.lock": [r"\[\[package\]\]", r"content-hash *="],
    "pdm.lock": [r"\[\[package\]\]", r"content_hash *="],
    "uv.lock": [r"\[\[package\]\]", r"source *= *\{"],
    "pyproject": [r"\[ *(project *\]\s*+(?!channels)|build-system|dependency-groups|tool\.)"],
    "pixi.toml": [r"\[(workspace|project)\]"],
    "Pipfile": [r'\[packages\]|"pipfile-spec"'],
    "pip list table": [r"Package +Version\b", r"-+ +-+"],
    "conda list table": [r"# packages in environment at "],
    "environment": [r"""(\{.*)?["']?dependencies["']? *:"""],
    "sifkit": [r"""["']?(from|conda|pip|python|base|sites|explicit)["']? *:(\s|$)"""],
    "conda list": [r"# \$ conda create --name|[\w.-]++=[\w.!+]++=\w++\s"],
}
NAMES = {
    r"(.*\.)?sifkit\.ya?ml": "sifkit",
    r"pixi\.toml": "pixi.toml",
    r"pyproject\.toml": "pyproject",
    r"uv\.lock": "uv.lock",
    r"pixi\.lock": "pixi.lock",
    r"pylock(\..+)?\.toml": "pylock",
    r"setup\.(py|cfg)": "setuptools",
}
SUFFIXES = {".yml": "environment", ".yaml": "environment", ".toml": "pyproject"}
EXPORTS = {
    "conda-lock": "run: conda-lock render --kind explicit --platform linux-64",
    "poetry.lock": POETRY_EXPORT,
    "pdm.lock": "run: pdm export --format pylock --output pylock.toml",
    "pixi.toml": "run `pixi lock`, and use pixi.lock",
    "Pipfile": "run: pipenv requirements --hash > requirements.txt",
    "pip list table": "run: pip list --format=freeze > requirements.txt",
    "conda list table": "run: conda list --explicit --md5 > explicit.txt",
    "setuptools": "write a requirements.txt beside it that holds one line: .",
}


def format_of(source: Source) -> str:
    """Name the format of a file that sifkit reads; refuse others with the way to convert them."""
    if not source.text.strip():
        raise source.at.fault("is empty", hint="list the packages; did an export fail?")
    if source.text.lstrip().startswith("```"):
        raise source.at.fault("is wrapped in a Markdown fence", hint="remove the ``` lines")
    name, text = source.path.name.lower(), f"{source.text}\n"
    by_name = (kind for pattern, kind in NAMES.items() if re.fullmatch(pattern, name))
    by_content = (
        kind
        for kind, signs in SIGNS.items()
        if all(re.search(rf"(?m)^[ \t]*+(?:{sign})", text) for sign in signs)
    )
    kind = next(by_name, None) or next(by_content, None)
    if kind in EXPORTS:
        raise source.at.fault(f"sifkit does not read the {kind} format", hint=EXPORTS[kind])
    return kind or SUFFIXES.get(source.path.suffix.lower(), "requirements")


def is_environment(path: Path) -> bool:
    return os.path.isdir(path / "conda-meta") or os.path.isfile(path / "pyvenv.cfg")


def specs_in(folder: Path) -> list[Path]:
    """The specs that a project folder holds, the best first."""
    paths = [folder / name for name in SPEC_NAMES]
    found = [path for path in paths if os.path.isfile(path) or is_environment(path)]
    return sorted(found, key=_lists_no_packages)


def _lists_no_packages(path: Path) -> bool:
    """Many a pyproject.toml only configures tools, beside the file that has the packages."""
    return path.name == "pyproject.toml" and not re.search(
        r"(?m)^[ \t]*+(dependencies|dynamic) *= *\[(?! *\"version\" *\])", Source.load(path).text
    )


def no_spec_in(folder: Path) -> FormatError:
    return SourceLocation(folder).fault(
        "holds no spec and is not a virtualenv or a conda environment",
        hint=f"name a file, or add one of: {', '.join(SPEC_NAMES[:9])}",
    )
