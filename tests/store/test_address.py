from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sifkit.core.errors import FormatError, SifkitError
from sifkit.store.address import Address, StoreReference, Tag

HASH = "ab" * 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "lumio://465000001/images/train:v2",
            ("465000001", "images", StoreReference("train", "v2")),
        ),
        ("lumio://project_465000001/images/", ("465000001", "images", StoreReference())),
        (
            f"s3://b/group/train@sha256:{HASH}",
            (None, "b", StoreReference("group/train", None, HASH)),
        ),
    ],
)
def test_an_address_is_read(text, expected):
    assert Address.parse(text) == Address(*expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lumio://images/train:v2", "does not start with a project number"),
        ("docker://train:v2", "not an address in an object store"),
        ("s3://train:v2", "does not name a bucket"),
        ("s3://images", "a bucket but no image"),
        ("s3://images/../train", r"'\.\.' cannot be a name"),
        ("s3://images/train:feature/x", "'feature/x' cannot be a tag"),
        ("s3://images/train:", "'' cannot be a tag"),
        ("s3://images/train@sha256:abc", "not a whole SHA-256"),
    ],
)
def test_a_bad_address_is_explained(text, message):
    with pytest.raises(SifkitError, match=message):
        Address.of_image(text)


@given(st.sampled_from(["", "s3://b/", "lumio://1/b/"]), st.text("ab1./:@ \n$é", max_size=8))
def test_any_text_is_refused_or_survives_a_round_trip(scheme, text):
    with suppress(SifkitError):
        address = Address.parse(scheme + text)
        assert Address.parse(str(address)) == address


@given(st.binary())
def test_junk_is_never_taken_for_a_tag(content):
    with pytest.raises(FormatError, match=r"lumi\.json"):
        Tag.read(content, "lumi.json")


def test_a_tag_from_a_later_release_asks_for_an_upgrade():
    with pytest.raises(FormatError, match="format version 2"):
        Tag.read(b'{"version": 2, "new": 1}', "lumi.json")
