"""Shell text: for the user to paste, and for what a runtime would not pass on unchanged."""

import os
import re
from shlex import quote
from typing import TYPE_CHECKING, Dict, List, Mapping

if TYPE_CHECKING:
    from hpcrun.launch import Launch

RUNTIMES_OWN = r"_|PATH|LD_LIBRARY_PATH|HOME|PWD|TMPDIR|(SINGULARITY|APPTAINER).*"


def pasteable(launch: "Launch", command: List[str], before: Mapping[str, str]) -> str:
    """The launch as one shell command. It shows no value that came from the host."""
    argv, environ = launch.invocation(command, exact_host_values=False)
    words = ["taskset", "-c", launch.cores, "env"] if launch.cores else ["env"]
    for name in sorted(set(before) - set(environ)):
        words += ["-u", name]
    for name, value in sorted(environ.items()):
        if before.get(name) != value and name != "PATH":
            words.append(f"{name}={value}")
    path = f'PATH="$PATH":{quote(launch.runtime.folder)}'
    return " ".join([*map(quote, words), path, *map(quote, argv)])


def by_script(
    launch: "Launch", command: List[str], fragile: Mapping[str, str], environ: Dict[str, str]
) -> List[str]:
    """Arguments that run `command` through a script, which this adds to `environ`.

    Runtimes replace bytes that are not UTF-8, and old ones read `\\n` in a variable as a newline.
    The script holds neither, and in a variable it keeps the host's values out of `ps`.
    """
    lines = ["unset HPCRUN_SCRIPT"]
    for name, value in fragile.items():
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not re.fullmatch(RUNTIMES_OWN, name):
            del environ[name]
            lines.append(f'[ "${{{name}+set}}" ] || export {name}={_literal(value)}')
    lines += [f"export {name}={_literal(value)}" for name, value in launch.assignments().items()]
    if launch.path_prefix:
        lines.append(f'PATH={_literal(launch.path_prefix)}:"$PATH"')
    lines.append(f"exec {' '.join(map(_literal, command))}")
    environ["HPCRUN_SCRIPT"] = "; ".join(lines)
    return ["/bin/sh", "-c", 'eval "$HPCRUN_SCRIPT"', "hpcrun", "\\"]


def _literal(text: str) -> str:
    """Quote `text` in ASCII for a script whose `$1` is a backslash."""

    def escape(octets: bytes) -> bytes:
        return b'\'"$(printf "' + b"".join(b"${1}%03o" % octet for octet in octets) + b'")"\''

    quoted = b"'" + os.fsencode(text).replace(b"'", b"'\"'\"'") + b"'"
    quoted = quoted.replace(b"\\", b"'\"$1\"'")
    return re.sub(rb"[\x80-\xff]+", lambda match: escape(match.group()), quoted).decode()
