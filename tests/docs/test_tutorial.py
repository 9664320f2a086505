"""Follow docs/tutorial.md in one shell, and compare what each command prints with the page."""

import os
import re
import shlex
import sysconfig

import pytest

from tests.support.commands import run
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
# A code block, and the paragraph before it.
BLOCK = re.compile(r"((?:^.+\n)+)\n```(\w+)\n((?s:.*?))^```$", re.MULTILINE)
# A command, which may continue after a backslash, and the lines up to the next command.
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SHA256 = re.compile(r"\b[0-9a-f]{64}\b")
SLOW_STEP = re.compile(r"^(.*: \d+%|.* so far|Waiting for .*)\n", re.MULTILINE)
END_OF_OUTPUT = "--- end of output ---\n"


def read_steps(*, install):
    """The page as pairs of a shell command and its output. None stands for output not shown."""
    page = PAGE if install else PAGE[PAGE.index("\n## 2. ") :]
    blocks = BLOCK.findall(page)
    assert 2 * len(blocks) == page.count("```")
    for paragraph, language, text in blocks:
        if language == "console":
            yield from COMMAND.findall(text)
        elif language == "sh":
            yield text, None
        else:
            name = re.match(r"Save this as `(.+?)`", paragraph)[1]
            yield f"printf %s {shlex.quote(text)} > {name}", ""


def shape(command, output):
    """The output without the parts that depend on the day, the cache or the terminal."""
    if command == "ls":
        return sorted(output.split())
    if command.startswith(("sifkit build", "sifkit diff")):
        output = SLOW_STEP.sub("", output)
        return re.sub(r"\d+([.,]\d+)*", "N", SHA256.sub("HASH", output))
    return output


def equal_hashes(text):
    """Which hashes are the same: for each, the position at which it first appeared."""
    hashes = SHA256.findall(text)
    return [hashes.index(sha256) for sha256 in hashes]


@pytest.mark.parametrize(
    "install",
    [False, pytest.param(True, marks=pytest.mark.large)],
    ids=["from-step-2", "with-installation"],
)
def test_commands_print_what_the_page_shows(install, apptainer, tmp_path):
    steps = list(read_steps(install=install))
    script = "".join(f"{command}\nprintf %s '{END_OF_OUTPUT}'\n" for command, _ in steps)
    (tmp_path / "sifkit").symlink_to(ROOT)
    variables = {
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        "XDG_DATA_HOME": tmp_path / ".local/share",
        "HPCRUN_RUNTIME": None if install else apptainer,
    }

    result = run("bash", "-ec", f"exec 2>&1\n{script}", cwd=tmp_path, env=variables)

    *outputs, _ = result.stdout.replace(str(tmp_path), "/home/me").split(END_OF_OUTPUT)
    compared = []
    for (command, shown), printed in zip(steps, outputs, strict=True):
        if shown is not None:
            assert shape(command, printed) == shape(command, shown), command
            compared.append(printed)
    assert equal_hashes("".join(compared)) == equal_hashes(PAGE)
