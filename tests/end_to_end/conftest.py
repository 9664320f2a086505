import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def project_in_process(in_process):
    """A test that needs a new process calls `commands.sifkit`, or starts one itself."""


@pytest.fixture
def own_cache(python_image, tmp_path, monkeypatch):
    """A cache that a test may harm, which starts with links to all that the shared one has."""
    shared, own = Path(os.environ["SIFKIT_CACHE_DIR"]), tmp_path / "cache"
    for area in ("segments", "downloads"):
        (own / area).mkdir(parents=True)
        for path in shared.glob(f"{area}/*"):
            if not path.suffix:
                (own / area / path.name).symlink_to(path)
    (own / "resolvers").mkdir()
    (own / "resolvers/conda").symlink_to(shared / "resolvers/conda")
    monkeypatch.setenv("SIFKIT_CACHE_DIR", str(own))
    return own
