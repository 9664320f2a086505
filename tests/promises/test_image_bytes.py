"""A lock gives the same image in every release: each byte of it, from the help text to the SBOM."""

import hashlib

import pytest

from tests.promises import fixed_locks
from tests.support.in_process import sifkit

# Never change a hash. If the bytes must change, make a new layout and add its rows.
IMAGES = [
    (
        1,
        fixed_locks.on_the_default_base,
        "1921377ea61a3e75d2af7e484ad660863d90db39198fdfa5f5a34c61916cab47",
    ),
    (
        1,
        fixed_locks.on_an_image,
        "d47ce27e2d078ea55ff71fcd7b5f70419ee6ae27d12618a6896947114423ee7f",
    ),
    (
        1,
        fixed_locks.on_the_python_of_an_image,
        "e67867f3f1089d0b288965367eedfde3ab0ff31730d90bcabcd49c03062c6ee6",
    ),
]


@pytest.mark.parametrize(("layout", "contents", "sha256"), IMAGES)
def test_a_fixed_lock_gives_the_bytes_of_its_layout(tmp_path, layout, contents, sha256):
    cache = tmp_path / "cache"
    lock = fixed_locks.write(contents, layout, tmp_path / "project", cache)
    for image in (tmp_path / "packed.sif", tmp_path / "from-cached-segments.sif"):
        sifkit("build", lock, "--offline", "-o", image, env={"SIFKIT_CACHE_DIR": cache})
        assert hashlib.sha256(image.read_bytes()).hexdigest() == sha256
