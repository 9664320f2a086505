import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sifkit.core.errors import SifkitError
from sifkit.provenance.cite import Citation, bare_doi, escape, public_url
from tests.support.in_process import sifkit

DETAILS = [
    *("--author", "Família, Given", "--author", "Research and Development #2"),
    *("--title", "100% of a_b {and} $x^2$ --flag", "--year", "2026"),
    *("--url", "https://example.org/a {b}/env.sif?download=1"),
    *("--doi", "https://doi.org/10.1234/a_b"),
]


@pytest.mark.parametrize("style", ["text", "latex", "cff"])
def test_citation(tiny_image, golden, style):
    identity = sifkit("verify", tiny_image).stdout.strip()
    printed = sifkit("cite", tiny_image, "--format", style, *DETAILS).stdout
    assert identity in printed
    golden(f"cite.{style}", printed.replace(identity, "0" * 64).replace(identity[:8], "0" * 8))


def test_only_the_packages_that_were_asked_for_are_named(paper_image):
    printed = sifkit("cite", paper_image, "--format", "bibtex").stdout
    assert re.search(r"Python 3\.12\.\d+, idna 3\.7, markupsafe 2\.1\.5, python-dateutil", printed)
    assert "and tomli-w 1.0.0." in printed
    assert "six" not in printed


@given(st.text(st.sampled_from("{}\\%#&_$^~@,\"' \n-aå")) | st.text())
def test_any_text_stays_text(study, text):
    bare = re.sub(r"\\text[a-z]+\{\}|\\[#$%&_]|(?<=-)\{\}", "", escape(text))
    assert not set(bare) & set("{}\\%#&_$^~\n")
    lock = study.lock_file.lock
    citation = Citation(
        lock=lock, identity="0" * 64, file_name=text, title=f"a{text}", authors=[text]
    )
    assert citation.bibtex().count("{") == citation.bibtex().count("}")
    assert yaml.safe_load(citation.cff())["title"] == f"a{text}"


@pytest.mark.parametrize(
    "url", ["https://me:secret@example.org/a", "https://example.org/a?X-Amz-Signature=secret"]
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(SifkitError, match="password, token or signature") as failure:
        public_url(url)
    assert "secret" not in str(failure.value)


def test_what_is_no_address_or_doi_is_refused():
    with pytest.raises(SifkitError, match="not a download address"):
        public_url("env.sif")
    with pytest.raises(SifkitError, match="not a DOI"):
        bare_doi("zenodo.1")
