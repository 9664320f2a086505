import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sifkit.formats.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example(text="# ½\n[a]\nb='!@#$%^&*()'\n")
@example(text="# coding: latin-1\n# Søren\n")
def test_unicode_is_never_read_as_something_else(encoding, text):
    assert decode(text.encode(encoding), "a file") == text


@given(data=st.binary())
def test_any_bytes_give_text(data):
    assert "\r" not in decode(data, "a file")


def test_an_encoding_that_is_not_unicode_is_named_once(capsys, tmp_path):
    for _ in range(2):
        assert decode("“Søren” €\r\n".encode("cp1252"), tmp_path) == "“Søren” €\n"
    assert capsys.readouterr().err == f"{tmp_path} is not Unicode, so it was read as cp1252\n"
