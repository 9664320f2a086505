import pytest

from tests.provenance.studies import Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "study")
