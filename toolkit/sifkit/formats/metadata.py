"""The header of a Python package's METADATA or PKG-INFO file."""

import re
import string
from email.parser import HeaderParser

from packaging.utils import canonicalize_name


class PackageMetadata:
    """Field names ignore case. `name` is normalised; it and `version` are empty if missing."""

    def __init__(self, text: str) -> None:
        header = text.replace("\r\n", "\n").partition("\n\n")[0]
        # Old tools did not indent the later lines of a long value. The parser would stop at such
        # a line and lose the fields after it, so those lines are dropped.
        lines = filter(_is_header_line, re.split("[\r\n]", header))
        self._fields = HeaderParser().parsestr("\n".join(lines))
        self.name: str = canonicalize_name(self.get("Name"))
        self.version = self.get("Version")

    def get(self, field: str) -> str:
        """The first line of the field's first value that has one, or else an empty string."""
        first_lines = (value.partition("\n")[0] for value in self.get_all(field))
        return next(filter(None, (line.strip(string.whitespace) for line in first_lines)), "")

    def get_all(self, field: str) -> list[str]:
        """Each value of a repeated field, with all its lines and any trailing spaces."""
        return self._fields.get_all(field, [])


def _is_header_line(line: str) -> bool:
    """Whether `line` starts a field, or is indented and so continues one."""
    field, colon, _ = line.partition(":")
    starts_field = bool(colon) and all("!" <= character <= "~" for character in field)
    return starts_field or line.startswith((" ", "\t"))
