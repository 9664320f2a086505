import pytest
import yaml

from sifkit.core.errors import FormatError
from sifkit.spec import Spec
from tests.spec.samples import TEXTS

FULL = {
    "sifkit.yaml": """\
        version: 1
        from: project/pyproject.toml
        extras: plot
        groups: [dev]
        python: 3.10
        conda: [ffmpeg]
        pip: [Rich, ./tool]
        build_constraints: [Setuptools<80]
        base: Dockerfile
        files:
          - data: /opt//data/
          - {source: data/a.csv, target: /etc/a.csv}
          - data/a.csv:/srv/
        variables:
          NOTE: "$HOME `id` 'x'"
        tests:
          - python -c "import rich"
          - ffmpeg -version
        sites:
          LUMI:
            channels: [bioconda]
            from: rocm.txt
            allow_unfit: yes
          mn5:
            driver: 570.10
            gpu: False
          dtu:
        """,
    "project/pyproject.toml": TEXTS["pyproject.toml"],
    "rocm.txt": "amdsmi",
    "tool/setup.py": "",
    "Dockerfile": "",
    "data/a.csv": "",
}


def test_every_key(read):
    found = read(FULL)
    assert found.spec.dump() == {
        "name": "study",
        "python": "3.10",
        "conda": ["ffmpeg"],
        "pip": [
            "file:tool",
            "idna @ git+https://example.org/idna.git@v3",
            "matplotlib",
            "pytest",
            "rich",
            "six>=1",
        ],
        "build_constraints": ["setuptools<80"],
        "base": {"dockerfile": "Dockerfile"},
        "files": [
            {"source": "data", "target": "/opt/data"},
            {"source": "data/a.csv", "target": "/etc/a.csv"},
            {"source": "data/a.csv", "target": "/srv/a.csv"},
        ],
        "variables": {"NOTE": "$HOME `id` 'x'"},
        "tests": ['python -c "import rich"', "ffmpeg -version"],
        "sites": {
            "dtu": {},
            "lumi": {
                "channels": ["bioconda"],
                "pip": ["amdsmi"],
                "allow_unfit": True,
            },
            "mn5": {"gpu": False, "driver": "570.10"},
        },
    }
    assert found.origins["sites.lumi"] == "work/sifkit.yaml:20"


@pytest.mark.parametrize("files", [FULL, *({name: text} for name, text in TEXTS.items())])
def test_the_normal_form_of_any_spec_reads_back(read, files):
    spec = read(files).spec
    assert read({"copy.yaml": yaml.safe_dump(spec.dump())}).spec == spec


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("ubuntu:24.04", {"image": "ubuntu:24.04"}),
        ("docker://example.org/a.sif", {"image": "docker://example.org/a.sif"}),
        ("./old.sif", {"sif": "old.sif"}),
        ("a.def", {"definition": "a.def"}),
        ("{dockerfile: a.def}", {"dockerfile": "a.def"}),
    ],
)
def test_bases(read, base, expected):
    assert (
        read({"sifkit.yaml": f"base: {base}", "old.sif": "", "a.def": ""}).spec.base.dump()
        == expected
    )


@pytest.mark.parametrize(
    ("addition", "no_deps"),
    [("", True), ("pip: [rich]", False), ("sites: {lumi: {pip: [rich]}}", False)],
)
def test_a_package_added_to_a_lock_gets_its_dependencies(read, addition, no_deps):
    spec = read(
        {"sifkit.yaml": f"from: pylock.toml\n{addition}", "pylock.toml": TEXTS["pylock.toml"]}
    ).spec
    assert "six==1.17.0" in spec.pip
    assert spec.no_deps == no_deps


def test_from_may_name_the_folder_itself(read):
    assert read({"sifkit.yaml": "from: .", "requirements.txt": "six"}).spec.pip == ("six",)


def test_yaml_anchors_share_settings_between_sites(read):
    text = "sites:\n  mn5: &cuda {pip: [cupy], gpu: true}\n  dtu: {<<: *cuda, gpu: false}"
    assert read({"sifkit.yaml": text}).spec.sites["dtu"].dump() == {"pip": ["cupy"], "gpu": False}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("pyhton: 3.12", "did you mean 'python'?"),
        ("dependencies: [six]", "did you mean 'conda'?"),
        ("sites: {lumi: {varaibles: {}}}", "did you mean 'variables'?"),
        ("apt: [git]", "under `conda`, which has most of them; or install them in a Dockerfile"),
        ("zzz: 1", "choose from: base, channels, conda, files, from, pip, python, tests, v"),
        ("sites: [lumi]", "'sites' must be a table"),
        ("python: latest", "not a version of Python"),
        ("gpu: maybe", "true or false"),
        ("driver: new", "not a driver version"),
        ("extras: [plot]", "name that file in 'from'"),
        ("from: gone.txt", "does not exist"),
        ("from: sifkit.yaml", "include each other"),
        ("files: [gone:/opt/a]", "does not exist"),
        ("files: [sifkit.yaml]", "say where it goes"),
        ("files: [sifkit.yaml: opt/a]", "absolute path"),
        ("files: [sifkit.yaml: /opt/../a]", "without '..'"),
        ("files: [{source: ., traget: /a}]", "did you mean 'target'?"),
        ("files: [{source: .}]", "needs both"),
        ("base: {image: a, sif: b}", "exactly one"),
        ("variables: {A B: c}", "not a valid variable name"),
        ('variables: {A: "\\0"}', "not a character"),
        ("tests: [python -c 'a: b']", "in quotes"),
        ("name: twice", "'name' appears twice"),
        ("\tpip: [six]", "spaces, not tabs"),
    ],
)
def test_a_fault_is_named_with_its_line(refusal, text, advice):
    message = refusal({"sifkit.yaml": f"name: a\n{text}\n"})
    assert message.startswith("sifkit.yaml:2: ")
    assert advice in message


def test_a_later_format_asks_for_an_upgrade(refusal):
    assert "upgrade sifkit" in refusal({"sifkit.yaml": "version: 2\nnovelty: true"})


@pytest.mark.parametrize(
    "fields", [{"variables": {"A;id": ""}}, {"files": [{"source": "a", "target": "/../a"}]}]
)
def test_a_spec_from_a_lock_is_checked_too(fields):
    with pytest.raises(FormatError, match=r"not a valid variable name|absolute path"):
        Spec.parse({"name": "a", **fields}, "lock")


def test_additions_reach_a_recipe_whose_name_has_capitals(read):
    spec = read({"sifkit.yaml": "sites: {Orion: {pip: [six]}}"}).spec
    assert spec.for_site(["Orion"]).pip == ("six",)
