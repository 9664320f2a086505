"""Warn about conda's link scripts, which are not run because a build has no container."""

import re

from sifkit.packages.prefix import ENVIRONMENT
from sifkit.segments import Tree

LINES_SHOWN = 6
HERE_DOCUMENT = re.compile(r"(?ms)^(\s*cat\b[^\n]*?)<<-? *['\"]?(\w+)['\"]?([^\n]*)\n(.*?)^\s*\2$")
MESSAGE_FILE = re.compile(r"(>>?|touch) *\S*\.messages\.txt\S*|>&2|2>&1")
NO_EFFECT = re.compile(r"#.*|(set|shopt) .*|exit( 0)?|fi|then|else|[{}:]|cat|if \[.*\](; *then)?|")
ECHO = re.compile(r"echo(?: -\w+)?(?: (\"[^\"`]*\"|'[^']*'|[^\"'`>|;&]*))?")


def unrun_scripts(tree: Tree) -> list[str]:
    """A warning for each pre-link and post-link script in the environment."""
    warnings = []
    for name in tree.listdir(f"{ENVIRONMENT}/bin"):
        if match := re.fullmatch(r"\.(.+)-((?:pre|post)-link)\.sh", name):
            path = f"{ENVIRONMENT}/bin/{name}"
            messages, commands = _read((tree.read_bytes(path) or b"").decode(errors="replace"))
            head = f"{match[1]} has a {match[2]} script, which is not run"
            if commands:
                warnings.append(
                    f"{head}, as it could change the build host. It would do:{_quote(commands)}\n"
                    f"if you need what {path} makes, add that under `files`, "
                    "or install the package in a Dockerfile base"
                )
            else:
                message = (
                    f", as it only says:{_quote(messages)}" if messages else ", as it does nothing"
                )
                warnings.append(f"{head}; nothing is lost{message}")
    return warnings


def _read(script: str) -> tuple[list[str], list[str]]:
    """Split a script into its messages and its commands. A line in doubt counts as a command."""
    messages = [
        line.strip() for match in HERE_DOCUMENT.finditer(script) for line in match[4].split("\n")
    ]
    commands = []
    for line in HERE_DOCUMENT.sub(r"\1\3", script).splitlines():
        command = MESSAGE_FILE.sub("", line).strip()
        if (echo := ECHO.fullmatch(command)) and "$(" not in command:
            messages.append((echo[1] or "").strip("\"'"))
        elif not NO_EFFECT.fullmatch(command):
            commands.append(line.strip())
    return list(filter(None, messages)), commands


def _quote(lines: list[str]) -> str:
    shown = lines[:LINES_SHOWN] + (["..."] if len(lines) > LINES_SHOWN else [])
    return "".join(f"\n  {''.join(filter(str.isprintable, line[:200]))}" for line in shown)
