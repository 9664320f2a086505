"""Text as people save it, and pieces of it that remember their file and line."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from sifkit.core.errors import FormatError, redact

T = TypeVar("T")

FILE_BYTES, NESTING = 16 << 20, 32
TOO_DEEP = f"is nested more than {NESTING} levels deep, which is the limit"

KIND_NAMES = {str: "text", list: "a list", dict: "a table", bool: "true or false"}
NOT_A_CHARACTER = re.compile("[\0\ud800-\udfff]")
BEFORE_VALUE = re.compile(r"(?m)^[ \xa0-]*+([\w.-]++[ \xa0]*+[:=][ \xa0]*+)?")
BYTE_ORDER_MARKS = {  # UTF-32's mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# What a web page or a word processor leaves in a pasted package list.
PASTED = str.maketrans("\xa0\u2009\u202f\u2010\u2011\u2013", "   ---", "\u200b\u2060\ufeff")


@dataclass(frozen=True)
class SourceLocation:
    path: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)

    def fault(self, message: str, *, hint: str | None = None) -> FormatError:
        return FormatError(self.say(message), hint=hint)

    def say(self, message: str) -> str:
        """A message about this place, with no secret in it and no wall of text."""
        # A word is dropped whole, since half a URL would get its password past `redact`.
        shown = redact(re.sub(r"(?<!\S)\S{600,}+", "...", message))
        return f"{self}: {shown if len(shown) < 2000 else f'{shown[:2000]}...'}"


class Text(str):
    """A string from a file."""

    at: SourceLocation

    def __new__(cls, value: str, at: SourceLocation) -> Self:
        text = super().__new__(cls, value)
        text.at = at
        return text

    def tidy(self) -> "Text":
        """One entry of a package list, less the characters that nobody meant to type."""
        return Text(self.translate(PASTED).strip(), self.at)


@dataclass(frozen=True)
class Source:
    """A file's text, with every line ending in a plain newline."""

    path: Path
    text: str

    @classmethod
    def load(cls, path: Path, *, limit: int = FILE_BYTES) -> Self:
        at = SourceLocation(path)
        if os.path.exists(path) and not os.path.isfile(path):
            raise at.fault("is not a regular file")
        try:
            with path.open("rb") as file:
                data = file.read(min(limit, os.path.getsize(path)) + 1)
        except OSError as error:
            raise at.fault(f"cannot be read: {error.strerror}", hint="check the path") from None
        if len(data) > limit:
            raise at.fault(f"is larger than the limit of {limit >> 20} MiB")
        text = _decode(data).lstrip("\ufeff").rstrip("\x1a")  # DOS tools end a file with Ctrl-Z.
        if "\0" in text:
            raise at.fault("is not a text file", hint="name one, such as environment.yml")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\xa0" in text:  # In a value, a no-break space may be meant; before one it is not.
            text = BEFORE_VALUE.sub(lambda start: start[0].replace("\xa0", " "), text)
        return cls(path, text)

    @property
    def at(self) -> SourceLocation:
        return SourceLocation(self.path)

    def lines(self) -> Iterator[Text]:
        """The lines that say something, with comments removed and continuations joined."""
        parts: list[str] = []
        for number, line in enumerate([*self.text.translate(PASTED).split("\n"), ""], 1):
            line = re.sub(r"(^|\s)#.*", "", line).rstrip() if "#" in line else line.rstrip()
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                if whole := "".join(parts).strip():
                    yield Text(whole, SourceLocation(self.path, number + 1 - len(parts)))
                parts = []

    def find(self, value: str) -> Text:
        """Place a key or a string from a parser that keeps no positions."""
        return Text(value, SourceLocation(self.path, self._lines_of_words.get(value)))

    @cached_property
    def _lines_of_words(self) -> dict[str, int]:
        """Where each word first stands. For a package of a lock, that is its `name` line."""
        first: dict[str, int] = {}
        named: dict[str, int] = {}
        for number, line in enumerate(self.text.split("\n"), 1):
            for found in re.finditer(r"""^\s*+([\w-]++)\s*+=|"([^"]*+)"|'([^']*+)'|#.*""", line):
                if word := found[1] or found[2] or found[3]:
                    first.setdefault(word, number)
            if name := re.match(r' *+name(?: =|:) "?([\w.-]+)', line):
                named.setdefault(name[1], number)
        return first | named


def _decode(data: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    if re.match(rb"([\t-~]\0){2}|(\0[\t-~]){2}", data):
        return data.decode("utf-16-le" if data[0] else "utf-16-be", errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def expect(value: object, kind: type[T], key: Text) -> T:
    """`value`, which was found under `key`, as a `kind`. An empty section gives an empty one."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        at = value.at if isinstance(value, Text) else key.at
        raise at.fault(f"'{key}' must be {KIND_NAMES[kind]}")
    return value
