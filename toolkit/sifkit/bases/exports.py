"""What a SIF's environment scripts export, found without running them.

This understands assignments, `export`, `unset`, quotes, `$NAME` and forms like `${NAME:-word}`.
That covers everything that runtimes generate and most of what people write. Other lines get a
warning.
"""

import re

from sifkit.bases.config import DEFAULT_PATH
from sifkit.core import progress
from sifkit.formats.squashfs import FileSystem

FOLDER = "/.singularity.d/env"
BOILERPLATE = {"01-base.sh", "94-appsbase.sh", "95-apps.sh", "99-base.sh", "99-runtimevars.sh"}
MAX_VALUE, MAX_DEPTH = 1 << 17, 20

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
ASSIGNMENT = re.compile(rf"({NAME})=(.*)", re.DOTALL)
PARAMETER = re.compile(rf"\$(?:({NAME})|\{{({NAME})(?:\}}|(:?[-+])))")
BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
REST_OF_LINE = re.compile(r"(?:\\\n|[^\n])*")
OPENERS = {"if", "for", "while", "until", "case", "{"}
CLOSERS = {"fi", "done", "esac", "}"}


def read_exports(files: FileSystem, source: str) -> dict[str, str]:
    shell = Shell()
    for name in files.listdir(FOLDER):
        if name.endswith(".sh") and name not in BOILERPLATE:
            script = files.read_bytes(f"{FOLDER}/{name}") or b""
            if skipped := shell.follow(script.decode(errors="replace")):
                progress.warn(
                    f"{source} runs commands when it starts, and the new image will not: "
                    f"`{skipped[0][:100]}` in {FOLDER}/{name}; "
                    "put what they set under `variables` in the spec"
                )
    return shell.exported()


class _NeedsAShell(Exception):
    pass


class Shell:
    def __init__(self) -> None:
        self._values, self._exported = {"PATH": DEFAULT_PATH}, {"PATH"}
        self._text, self._at = "", 0

    def exported(self) -> dict[str, str]:
        return {name: value for name, value in self._values.items() if name in self._exported}

    def follow(self, script: str) -> list[str]:
        """Apply the lines of `script` that need no real shell, and return the other lines."""
        self._text, self._at = script, 0
        skipped, depth = [], 0
        while (start := self._at) < len(script):
            try:
                if depth > 0:
                    raise _NeedsAShell
                self._apply(self._command())
            except _NeedsAShell:
                self._at = start
                skipped.append(self._take(REST_OF_LINE).strip())
                self._at += 1
                depth = max(0, depth + _nesting(skipped[-1]))
        return skipped

    def _apply(self, words: list[str]) -> None:
        verb, *names = words or [""]
        if verb == "unset":
            for name in names:
                self._values.pop(name, None)
            self._exported -= set(names)
        elif verb == "export":
            self._values.update((m[1], m[2]) for m in map(ASSIGNMENT.fullmatch, names) if m)
            self._exported |= {name.partition("=")[0] for name in names}
        elif all(matches := list(map(ASSIGNMENT.fullmatch, words))):
            self._values.update((match[1], match[2]) for match in matches if match)
        else:
            raise _NeedsAShell

    def _command(self) -> list[str]:
        words: list[str] = []
        while True:
            self._take(BLANKS)
            if self._next() in ("", "\n", ";"):
                self._at += 1
                return words
            words.append(self._word(" \t\n;", quoted=False, depth=0))

    def _word(self, ends: str, *, quoted: bool, depth: int) -> str:
        """Expand the text up to one of `ends`, which is left unread."""
        word = ""
        while (character := self._next()) and character not in ends:
            if len(word) > MAX_VALUE or depth > MAX_DEPTH:
                raise _NeedsAShell
            if character == "$":
                word += self._parameter(quoted, depth + 1)
                continue
            self._at += 1
            if character == "\\" and (not quoted or self._next() in f'$`"\\\n{ends}'):
                word += self._next().replace("\n", "")
                self._at += 1
            elif character == '"':
                word += self._enclosed('"', quoted=True, depth=depth + 1)
            elif character == "'" and not quoted:
                if (end := self._text.find("'", self._at)) < 0:
                    raise _NeedsAShell
                word, self._at = word + self._text[self._at : end], end + 1
            elif character == "`" or (character in "&|<>()~" and not quoted):
                raise _NeedsAShell
            else:
                word += character
        return word

    def _enclosed(self, closer: str, *, quoted: bool, depth: int) -> str:
        word = self._word(closer, quoted=quoted, depth=depth)
        if self._next() != closer:
            raise _NeedsAShell
        self._at += 1
        return word

    def _parameter(self, quoted: bool, depth: int) -> str:
        if not (match := PARAMETER.match(self._text, self._at)):
            raise _NeedsAShell
        name, operator, self._at = match[1] or match[2], match[3], match.end()
        if name in ("HOME", "USER", "PWD"):  # Known only when the image starts.
            raise _NeedsAShell
        value = self._values.get(name)
        if not operator:
            return value or ""
        word = self._enclosed("}", quoted=quoted, depth=depth)
        is_set = bool(value) if ":" in operator else value is not None
        return word if is_set == ("+" in operator) else (value or "")

    def _next(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        text = match[0] if match else ""
        self._at += len(text)
        return text


def _nesting(line: str) -> int:
    """How many more blocks a line opens than it closes."""
    commands = re.split(r"[;&|)]|\b(?:then|do|else|function \w+)\b", line.partition(" #")[0])
    first_words = [command.split()[0] for command in commands if command.strip()]
    return sum((word in OPENERS) - (word in CLOSERS) for word in first_words)
