"""A lock gives the same image in every release: each byte of it, from the help text to the SBOM."""

import hashlib

import pytest

from tests.promises import fixed_locks
from tests.support.in_process import sifkit

# Never change a hash. If the bytes must change, make a new layout and add its hashes.
HASHES = {
    1: {
        "default_base": "3ad9d8b77b47c840a397692a5a8875ecc4ae7f554dc9e589f01daadba084dff7",
        "image_base": "554b4196798329cbfedeabec702b41c8629a5cddf34a05a9d43648fe26763c70",
        "base_python": "e67867f3f1089d0b288965367eedfde3ab0ff31730d90bcabcd49c03062c6ee6",
        "gpu_packages": "d6bbe07175b793938365e239df2b19ecf8f4c71f8865d71cce531f78e91c69bb",
        "only_vendors": "25b7b0e3e9ffb14534b8430839236747fb372843d8def99314f4e87211d4bb9b",
        "scripts": "1859f4039617758cb1eea64cb401c3f5dfbeac178d04ad82f352a69a7f4b74a1",
    },
    2: {
        "default_base": "cbadc451ed87b33eaf09b271cd4725c1c08bb54239f0fa11cdd20b552bae2519",
        "image_base": "be9dbc066ec6b1895119a4bd7fe60c599ea4330a9dac1711173a131a7c1c6f02",
        "base_python": "3fc7805b6a0640d9f223cd678c5f390b35bc994fabf6ccbf73d3304956889385",
        "gpu_packages": "3e73a66e3e38ae457fc33644791f62a4a1c704034b22f558a0d692bee65cbef0",
        "only_vendors": "2c73166344eb058f191493fdc35fe750ba66e3b55da29c70a08381aee7ca7a1d",
        "scripts": "4b07949fd916a1de321b4d3cfb7b5a4e8960b90a379131cb29902bc7dfe3c27c",
    },
}


@pytest.mark.parametrize(("layout", "name"), [(n, name) for n in HASHES for name in HASHES[n]])
def test_a_fixed_lock_gives_the_bytes_of_its_layout(tmp_path, layout, name):
    cache = tmp_path / "cache"
    lock = fixed_locks.write(getattr(fixed_locks, name), layout, tmp_path / "project", cache)
    for image in (tmp_path / "packed.sif", tmp_path / "from-cached-segments.sif"):
        result = sifkit("build", lock, "--offline", "-o", image, env={"SIFKIT_CACHE_DIR": cache})
        assert "layout" not in result.stderr.replace(str(tmp_path), "")
        assert hashlib.sha256(image.read_bytes()).hexdigest() == HASHES[layout][name]
