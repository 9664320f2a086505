"""Follow docs/tutorial.md in one shell, and compare what each command prints with the page."""

import os
import re
import sys
import sysconfig

import pytest

from tests.docs.pages import steps
from tests.support.commands import run
from tests.support.tools import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
SHA256 = re.compile(r"\b[0-9a-f]{64}\b")
SLOW_STEP = re.compile(r"^(.*: \d+%|.* so far|Waiting for .*)\n", re.MULTILINE)
# What a build leaves out with the other tests' cache and settings.
SKIPPED_WORK = re.compile(r"(?<=^Packing )\d+|^Importing .*\n", re.MULTILINE)
NOTHING = re.compile("(?!)")
VERSION = re.compile(r"\b\d+\.\d+\.\d+\b")
FIGURE = re.compile(r"(?<!Python )(?<![\d.])\d[\d,]*(?:\.\d+)?")
TOLERANCE = 0.1  # Small counts, such as the one package that a rebuild packs, must be exact.
END_OF_OUTPUT = "--- end of output ---\n"


def assert_alike(command, printed, shown):
    """Hashes and versions depend on the day, and so do counts and sizes, but only a little."""
    printed = SLOW_STEP.sub("", printed)
    if command == "ls":
        printed, shown = (sorted(text.split()) for text in (printed, shown))
    elif command.startswith("sifkit build"):
        printed, shown = (
            VERSION.sub("VERSION", SHA256.sub("HASH", text)) for text in (printed, shown)
        )
        assert figures(printed) == pytest.approx(figures(shown), rel=TOLERANCE), printed
        printed, shown = FIGURE.sub("N", printed), FIGURE.sub("N", shown)
    assert printed == shown, command


def figures(text):
    return [float(figure.replace(",", "")) for figure in FIGURE.findall(text)]


def equal_hashes(text):
    """Which hashes are the same: for each, the position at which it first appeared."""
    hashes = SHA256.findall(text)
    return [hashes.index(sha256) for sha256 in hashes]


def follow(page, home, variables, skipped=NOTHING):
    followed = list(steps(page))
    script = "".join(f"{command}\nprintf %s '{END_OF_OUTPUT}'\n" for command, _ in followed)
    variables |= {"XDG_DATA_HOME": home / ".local/share"}

    result = run("bash", "-ec", f"exec 2>&1\n{script}", cwd=home, env=variables)

    *outputs, _ = result.stdout.replace(str(home), "/home/me").split(END_OF_OUTPUT)
    compared = []
    for (command, shown), printed in zip(followed, outputs, strict=True):
        if shown is not None:
            assert_alike(command, skipped.sub("", printed), skipped.sub("", shown))
            compared.append(printed)
    return equal_hashes("".join(compared))


def test_commands_print_what_the_page_shows(apptainer, tmp_path):
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    variables = {"PATH": path, "HPCRUN_RUNTIME": apptainer}
    page = PAGE[PAGE.index("\n## 2. ") :]
    assert follow(page, tmp_path, variables, SKIPPED_WORK) == equal_hashes(PAGE)


@pytest.mark.large
def test_so_they_do_for_a_new_user(package, become_user, tmp_path):
    become_user()
    variables = dict.fromkeys(["HPCRUN_RUNTIME", "SIFKIT_CHECK_IMPORTS", "XDG_CACHE_HOME"])
    variables |= {"HOME": tmp_path, "PATH": f"{sys.base_prefix}/bin:{os.defpath}"}
    assert "pip install ./sifkit" in PAGE
    page = PAGE.replace("pip install ./sifkit", f"pip install {package}")
    assert follow(page, tmp_path, variables) == equal_hashes(PAGE)
