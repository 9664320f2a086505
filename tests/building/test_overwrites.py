from sifkit.building.image import build_image
from tests.provenance.studies import PYTHON

PACKAGES = f"lib/python{PYTHON}/site-packages"


def test_each_pair_of_packages_that_disagree_on_files_gets_one_warning(study, tmp_path):
    study.conda("native", "1", {f"{PACKAGES}/cv/c": "native", "share/note": "native"})
    same = {"shared/same": "equal"}
    study.local_wheel("full", "2", files=same | {"cv/a": "1", "cv/b": "1", "cv/c": "1"})
    study.local_wheel("headless", "3", files=same | {"cv/a": "2", "cv/b": "22"})
    study.local_wheel("harmless", "4", files=same)
    study.copy("own", "/opt/env/share", {"note": b"replaced on purpose"})
    warnings = build_image(study.lock_file, tmp_path / "a.sif").warnings
    assert [warning.partition(";")[0] for warning in warnings] == [
        f"full 2 overwrites 1 file of native 1 with other content (/opt/env/{PACKAGES}/cv/c)",
        "headless 3 overwrites 2 files of full 2 with other content "
        f"(such as /opt/env/{PACKAGES}/cv/a)",
    ]
