"""Any bytes give a spec or a clear error."""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sifkit.core.errors import FormatError
from sifkit.formats.text import FILE_BYTES
from sifkit.spec import Spec, limits
from tests.spec.samples import TEXTS
from tests.support.in_process import sifkit

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)
FRAGMENTS = [
    *"\n\t #:-=[]{}\"'\\/@;,*&!|>.~%?\0\u2028٣é",
    *("", "- ", ": ", "null", "[]", "{}", "1", "true", "<<", "${A}", "-r ", "-e ", "file:", "://["),
    *('"\\0"', '"\\ud800"', '"\\u0000"', "%00", "%ff", "~nobody-here/", "x" * 300, "9" * 5000),
]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("r.txt", lambda: "#" * (FILE_BYTES + 1), "limit of 16 MiB"),
        ("r.txt", lambda: "--pre\n" * (limits.ENTRIES + 1), "20,000 entries"),
        ("r.txt", lambda: "a" * 100_000, "4096 characters"),
        ("r.txt", lambda: "a;" + "(" * 4000, "not a requirement"),
        ("environment.yml", lambda: "dependencies: " + "[" * 40, "32 levels"),
        ("environment.yml", lambda: "dependencies: " + "[" * 100_000, "nest"),
        ("environment.yml", lambda: ALIAS_BOMB, "1,000,000 values"),
        ("environment.yml", lambda: "a: &a x\nb: [" + "*a, " * 1001 + "]", "1000 aliases"),
        ("environment.yml", lambda: "dependencies: &a [*a]", "no earlier value"),
        ("pixi.lock", lambda: ALIAS_BOMB, "1,000,000 values"),
        ("pyproject.toml", lambda: "a = " + "[" * 100_000, "32 levels"),
        ("pyproject.toml", lambda: "a = " + "[" * 40 + "]" * 40, "32 levels"),
        ("pyproject.toml", lambda: "a." * 100_000 + "a = 1", "32 levels"),
    ],
)
def test_past_a_limit(refusal, name, make, message):
    assert message in refusal({name: make()})


def test_a_variable_too_long_for_a_program_to_start_is_refused_at_lock(project):
    project.write(variables={"A": "x" * 200_000})
    assert "limit of 128 KiB" in sifkit("lock", project.spec, status=1).stderr


def test_only_the_first_mistakes_are_listed(tmp_path):
    (tmp_path / "r.txt").write_text("a=1\n" * 15_000)
    *shown, count = sifkit("lock", "r.txt", status=1, cwd=tmp_path).stderr.splitlines()
    assert len(shown) == 20
    assert [line.split("r.txt:")[1].split(":")[0] for line in shown] == [*map(str, range(1, 21))]
    assert count == "and 14,980 more"


def test_include_depth(read, refusal):
    chain = {f"{n}.txt": f"-r {n + 1}.txt\n" * 9 for n in range(limits.INCLUDE_DEPTH + 1)}
    assert "16 deep" in refusal({**chain, "17.txt": "six"})
    assert read({}, "1.txt").spec.pip == ("six",)


def test_an_include_cycle_is_shown(refusal):
    assert refusal({"a.txt": "-r b.txt", "b.txt": "six\n-c ./a.txt"}) == (
        "b.txt:2: these files include each other: a.txt -> b.txt -> a.txt; remove this line"
    )


def read_or_refuse(read, name, content):
    with suppress(FormatError):
        spec = read({name: content}).spec
        assert Spec.model_validate_json(spec.model_dump_json()) == spec
        assert re.fullmatch(r"[A-Za-z0-9][\w.-]*", spec.name)


@given(name=st.sampled_from(sorted(TEXTS)), content=st.binary() | st.text().map(str.encode))
def test_any_bytes(read, name, content):
    read_or_refuse(read, name, content)


@pytest.mark.parametrize("name", TEXTS)
@given(data=st.data())
def test_any_damage_to_a_good_file(read, name, data):
    words = re.findall(r'"[^"\n]*"|\w+|\W', TEXTS[name])
    edits = st.tuples(st.integers(0, len(words) - 1), st.sampled_from(FRAGMENTS + words))
    for position, word in data.draw(st.lists(edits, min_size=1, max_size=3)):
        words[position] = word
    read_or_refuse(read, name, "".join(words).encode())
