import gzip
import tarfile

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from sifkit.core.errors import FormatError
from sifkit.formats.squashfs import InodeKind
from tests.bases.making import merge
from tests.support.rootfs import MTIME, Entry, folder, hard_link, layer, program, symlink

pytestmark = pytest.mark.usefixtures("empty_cache")

SAMPLE = layer({"d": folder(), "d/" + "é" * 80: "text" * 300, "l": symlink("d"), ".wh.x": ""})


def paths(tree):
    return sorted(path for path, _ in tree.walk())


def test_everyone_can_read_and_nobody_gains_rights():
    modes = {"private": 0o600, "su": 0o4750, "open": 0o666}
    entries = {name: program(b"x", mode) for name, mode in modes.items()}
    tree = merge(layer(entries | {"root": folder(0o2700), "tmp": folder(0o1777)}))
    assert {path: inode.mode for path, inode in tree.walk()} == {
        "private": 0o644, "su": 0o755, "open": 0o644, "root": 0o755, "tmp": 0o1777,
    }  # fmt: skip
    assert tree.lookup("private").mtime == MTIME


def test_devices_are_dropped_with_their_links_and_what_they_replace():
    special = {"null": Entry(tarfile.CHRTYPE), "again": hard_link("null")}
    tree = merge(layer({"null": "", "kept": ""}), layer(special | {"p": Entry(tarfile.FIFOTYPE)}))
    assert paths(tree) == ["kept"]


def test_whiteouts_hide_only_what_is_below():
    lower = layer({"a/old": "", "b/c/old": "", "b/kept": "", "same": "old"})
    upper = {"a/new": "", "a/.wh..wh..opq": "", "b/.wh.c": "", "same": "new", ".wh.same": ""}
    tree = merge(lower, layer(upper))
    assert paths(tree) == ["a", "a/new", "b", "b/kept", "same"]
    assert paths(merge(lower, layer({"./.wh..wh..opq": "", "only": ""}))) == ["only"]


def test_an_opaque_folder_that_replaces_a_symlink_leaves_its_target():
    lower = layer({"real/file": "", "link": symlink("real")})
    tree = merge(lower, layer({"link": folder(), "link/.wh..wh..opq": ""}))
    assert paths(tree) == ["link", "real", "real/file"]


def test_links_reach_into_lower_layers():
    lower = layer({"usr/lib/a": "a", "lib": symlink("usr/lib")})
    tree = merge(lower, layer({"lib/b": hard_link("./usr/lib/a")}))
    assert tree.lookup("/usr/lib/b") is tree.lookup("/usr/lib/a")
    assert tree.lookup("/lib", follow=False).kind == InodeKind.SYMLINK


def test_symlinks_and_absolute_names_stay_within_the_image(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    entries = {f"{outside}/a": "", "out": symlink(f"../../..{outside}"), "out/b": ""}
    assert merge(layer(entries)).listdir(str(outside)) == ["a", "b"]
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("archive", "why"),
    [
        (layer({"../up": ""}), "leads out of the image"),
        (layer({"a": hard_link("../up")}), "leads out of the image"),
        (layer({"a": hard_link("absent")}), "which is not a file"),
        (layer({"a/.wh...": ""}), "names no file"),
        (layer({"a": symlink("")}), "no usable target"),
        (SAMPLE[:2500], "not a valid tar archive"),
        (SAMPLE[:512] + b"?" + SAMPLE[513:], "a header is invalid"),
        (gzip.compress(SAMPLE)[:-9], "not a valid tar archive"),
        (b"text" * 200, "not a valid tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_layers(archive, why):
    with pytest.raises(FormatError, match=why):
        merge(archive)


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_several_frames_are_one_stream(compress):
    assert paths(merge(compress(SAMPLE[:700]) + compress(SAMPLE[700:]))) == paths(merge(SAMPLE))


@given(st.sampled_from([bytes, gzip.compress, zstandard.compress]), st.data())
def test_any_damage_gives_a_tree_or_a_clear_error(compress, data):
    archive = compress(SAMPLE)
    at, noise = data.draw(st.integers(0, min(len(archive), 4096))), data.draw(st.binary())
    try:
        assert merge(archive[:at] + noise + archive[at + len(noise) :]).root
    except FormatError as error:
        message = str(error)
        assert message.startswith("cannot pack a layer")
