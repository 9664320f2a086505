"""The writer against independent readers, and the reader against an independent writer."""

import contextlib
import os
import random
import stat
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sifkit.building.dataset import pack_folder
from sifkit.core.errors import FormatError, SifkitError
from sifkit.formats.squashfs import InodeKind, Squashfs
from tests.support.commands import run, sifkit
from tests.support.tools import require

BLOCK = 131072

names = st.binary(min_size=1, max_size=255).filter(
    lambda name: not {*name} & {*b"/\0"} and name not in (b".", b"..")
) | st.sampled_from([b"a", b"a.b", b"a-", b"B", "æø€😀".encode(), b"x" * 255])
sizes = st.sampled_from([0, 1, 4095, BLOCK - 1, BLOCK, BLOCK + 1, 8 * BLOCK, 8 * BLOCK + 7])
contents = st.builds(
    lambda size, seed: random.Random(seed).randbytes(size) if seed else b"z" * size,
    sizes,
    st.integers(0, 2),  # Few seeds, so many duplicates.
)
leaves = st.tuples(st.sampled_from(["file", "program", "hard link"]), contents) | st.tuples(
    st.just("symlink"), names
)
trees = st.dictionaries(
    names, st.recursive(leaves, lambda inner: st.dictionaries(names, inner), max_leaves=8)
)


def plant(folder, tree, files):
    os.mkdir(folder)
    for name, node in tree.items():
        path = os.path.join(folder, name)
        if isinstance(node, dict):
            plant(path, node, files)
        elif node[0] == "symlink":
            os.symlink(node[1], path)
        elif node[0] == "hard link" and files:
            os.link(files[-1], path)
        else:
            with open(path, "wb") as file:
                file.write(node[1])
            os.chmod(path, 0o755 if node[0] == "program" else 0o644)
            files.append(path)


def survey(path):
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return {name: survey(os.path.join(path, name)) for name in os.listdir(path)}
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    with open(path, "rb") as file:
        return file.read(), status.st_mode, status.st_nlink


def unsquash(image, folder):
    run(require("unsquashfs", "apptainer"), "-q", "-n", "-p", "1", "-d", folder, image)
    return survey(os.fsencode(folder))


@contextlib.contextmanager
def opened(image):
    with image.open("rb") as file:
        yield Squashfs(file.fileno(), 0, image.stat().st_size, image)


@settings(max_examples=25)
@given(trees)
def test_unsquashfs_gives_back_any_tree(tmp_path_factory, tree):
    work = tmp_path_factory.mktemp("tree")
    plant(os.fsencode(work / "in"), tree, [])
    pack_folder(work / "in", work / "image")
    assert unsquash(work / "image", work / "out") == survey(os.fsencode(work / "in"))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A folder that needs every wide form but that of 4 GiB, and its image."""
    folder = tmp_path_factory.mktemp("awkward") / "in"
    noise = random.Random(0).randbytes(3 * BLOCK + 5)
    tree = {
        b"huge": {b"%05d-%s" % (n, b"n" * 40): ("file", b"%d" % n) for n in range(4000)},
        b"noise": ("file", noise),
        b"second name": ("hard link", b""),
        b"twin": ("file", noise),
        b"almost": ("file", noise[:-1] + b"!"),
        b"empty": ("file", b""),
        b"nothing": {},
        "blåbær".encode() + b"\xff": ("symlink", b"noise"),
    }
    plant(os.fsencode(folder), tree, [])
    sifkit("pack", folder, "-o", folder.with_name("image"))
    return folder, folder.with_name("image")


def test_awkward_tree_survives_and_duplicates_are_stored_once(awkward, tmp_path):
    folder, image = awkward
    assert unsquash(image, tmp_path / "out") == survey(os.fsencode(folder))
    assert 6 * BLOCK < image.stat().st_size < 7 * BLOCK


@pytest.mark.parametrize("mount", ["--drop-caps=CAP_SYS_RESOURCE", "--userns"])
def test_kernel_and_squashfuse_find_every_name(awkward, apptainer, python_image, mount):
    folder, image = awkward
    script = (
        "import os; print(sum(int(open('/mnt/huge/' + n).read()) for n in os.listdir('/mnt/huge')))"
    )
    script += "; print(open('/mnt/twin', 'rb').read().hex()[-8:], os.stat('/mnt/noise').st_nlink)"
    bind = f"{image}:/mnt:image-src=/,ro"
    path = {"PATH": f"{apptainer.parent}:{os.environ['PATH']}"}
    result = run(
        apptainer, "exec", mount, "-B", bind, python_image, "python", "-c", script, env=path
    )
    tail = (folder / "twin").read_bytes().hex()[-8:]
    assert result.stdout.split() == [str(sum(range(4000))), tail, "2"]


@pytest.mark.parametrize("compressor", ["gzip", "xz", "zstd"])
def test_reader_reads_what_mksquashfs_writes(awkward, tmp_path, compressor):
    folder, _ = awkward
    run(
        require("mksquashfs", "apptainer"),
        folder,
        tmp_path / "image",
        "-comp",
        compressor,
        errors="replace",
    )
    with opened(tmp_path / "image") as files:
        found = dict(files.walk())
        assert found.keys() == {str(path.relative_to(folder)) for path in folder.rglob("*")}
        for path, inode in found.items():
            if inode.kind == InodeKind.FILE:
                assert b"".join(files.read(inode)) == (folder / path).read_bytes()
        assert files.resolve("/nothing/../blåbær\udcff") == "/noise"
        assert found["noise"] is found["second name"]


@pytest.fixture(scope="module")
def plain_image(tmp_path_factory):
    """Nothing in it is compressed, so that damage reaches the parser."""
    work = tmp_path_factory.mktemp("plain")
    tree = {b"d": {b"f": ("file", b"x" * 5000), b"l": ("symlink", b"f")}, b"g": ("file", b"g")}
    plant(os.fsencode(work / "in"), tree, [])
    options = ("-noI", "-noF", "-nopad", "-no-xattrs", "-b", "4096")
    run(require("mksquashfs", "apptainer"), work / "in", work / "image", *options)
    return (work / "image").read_bytes()


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 255)), max_size=4), st.data())
def test_damage_gives_a_value_or_a_clear_error(plain_image, tmp_path, edits, data):
    content = bytearray(plain_image)
    for position, value in edits:
        content[position % len(content)] = value
    (tmp_path / "image").write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    try:
        with opened(tmp_path / "image") as files:
            for path, inode in files.walk():
                files.resolve(path)
                assert all(islice(files.read(inode), 4)) or inode.kind != InodeKind.FILE
    except FormatError as error:
        assert str(tmp_path / "image") in str(error)  # noqa: PT017


def test_a_pipe_is_refused_and_nothing_is_written(tmp_path):
    (tmp_path / "in").mkdir()
    os.mkfifo(tmp_path / "in/pipe")
    with pytest.raises(SifkitError, match="in/pipe: it is a device, pipe or socket"):
        pack_folder(tmp_path / "in", tmp_path / "image")
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.large
def test_a_file_and_an_offset_beyond_four_gibibytes(tmp_path):
    (tmp_path / "in").mkdir()
    noise = random.Random(0).randbytes(1 << 24)
    with (tmp_path / "in/big").open("wb") as file:
        file.writelines([noise] * 257)
    (tmp_path / "in/later").write_bytes(noise[1:])
    (tmp_path / "in/small").write_text("small")
    pack_folder(tmp_path / "in", tmp_path / "image")
    run(require("unsquashfs", "apptainer"), "-d", tmp_path / "out", tmp_path / "image")
    run("diff", "-r", tmp_path / "in", tmp_path / "out")
    assert (tmp_path / "image").stat().st_size > 1 << 32
    run("rm", "-r", tmp_path / "in", tmp_path / "out", tmp_path / "image")
