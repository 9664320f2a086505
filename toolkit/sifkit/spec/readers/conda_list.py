"""The lists that `conda list --explicit` and `conda list --export` write."""

import re

from sifkit.formats.text import SourceLocation, Text, TextFile
from sifkit.spec.conda_entries import EXPORT_HINT, PLATFORM, add_conda, add_explicit
from sifkit.spec.draft import SelectedExtras, SpecDraft
from sifkit.spec.readers import requirements_txt


def read_explicit(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    draft.read_each((line for line in source.lines() if line.upper() != "@EXPLICIT"), add_explicit)
    # conda-lock records pip packages in comments.
    for number, line in enumerate(source.text.split("\n"), 1):
        if pip := re.match(r"# pip (\S+ @ \S+)", line):
            entry = Text(pip[1], SourceLocation(source.path, number))
            draft.read_each([entry], requirements_txt.read_line)


def read_export(draft: SpecDraft, source: TextFile, choice: SelectedExtras) -> None:
    """In this list, the packages that pip installed have the build `pypi_0`."""
    platform = re.search(r"(?m)^# platform: (\S+)", source.text)
    if platform and platform[1] != PLATFORM:
        raise source.at.error(f"pins builds for {platform[1]}, not {PLATFORM}", hint=EXPORT_HINT)
    for line in source.lines():
        with draft.entry(line.at):
            if pip := re.fullmatch(r"([^=]+)=([^=]+)=pypi_0", line):
                requirements_txt.read_line(draft, Text(f"{pip[1]}=={pip[2]}", line.at))
            else:
                add_conda(draft, line)
