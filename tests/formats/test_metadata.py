import pytest

from sifkit.formats.metadata import PackageMetadata

TEXT = """\
Metadata-Version: 2.1
name: My_Package
Version: 1.0\x20
License: Søren's licence
        with a second line
and a third, which an old tool did not indent: see above
Classifier: License :: OSI Approved :: MIT License
Classifier: Topic :: Science

Summary: this is the description, not a field
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_fields_are_read_from_the_header_only(newline):
    metadata = PackageMetadata(TEXT.replace("\n", newline))
    assert (metadata.name, metadata.version) == ("my-package", "1.0")
    assert metadata.get("License") == "Søren's licence"
    assert metadata.get_all("Classifier") == [
        "License :: OSI Approved :: MIT License",
        "Topic :: Science",
    ]
    assert metadata.get("Summary") == ""


def test_an_empty_file_has_no_name_or_version():
    metadata = PackageMetadata("")
    assert (metadata.name, metadata.version, metadata.get_all("Classifier")) == ("", "", [])
