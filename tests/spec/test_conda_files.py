import pytest

from tests.spec.samples import CHANNEL, MD5, PYTHON, SHA, TEXTS


def environment(*entries, rest=""):
    listed = "".join(f"  - {entry}\n" for entry in entries)
    return {"environment.yml": f"dependencies:\n{listed}{rest}"}


def test_an_export(read):
    text = """\
        name: /scratch/envs/My Study
        channels: [pytorch, defaults]
        dependencies:
          - python=3.10
          - defaults::NumPy
          - sel(linux): strace
          - sel(win): pywin32
          -
          - pip:
              - -r sub/r.txt
              - --extra-index-url https://example.org/simple
        variables:
          THREADS: 010
          VERBOSE: no
          EMPTY:
        prefix: /home/someone/envs/study
        platforms: [linux-64]
        """
    found = read({"environment.yml": text, "sub/r.txt": "six"})
    assert found.spec.dump() == {
        "name": "My-Study",
        "python": "3.10",
        "channels": ["pytorch"],
        "conda": ["numpy", "pip", "strace"],
        "pip": ["six"],
        "extra_index_urls": ["https://example.org/simple"],
        "variables": {"EMPTY": "", "THREADS": "010", "VERBOSE": "no"},
    }
    assert found.origins["numpy"] == "work/environment.yml:5"
    assert "licence" in found.notices[0]
    assert found.notices[-1] == "work/environment.yml:17: ignored 'platforms'"


@pytest.mark.parametrize(
    ("listed", "channels"),
    [
        ("", ()),
        ("[defaults]", ()),
        ("[Conda-Forge, nodefaults]", ()),
        ("[bioconda, conda-forge]", ("bioconda",)),
        ("[conda-forge, bioconda, defaults]", ("conda-forge", "bioconda")),
        (f"[{CHANNEL}/, nodefaults]", (CHANNEL,)),
    ],
)
def test_defaults_is_dropped_and_conda_forge_goes_without_saying(read, listed, channels):
    assert read(environment("six", rest=f"channels: {listed}")).spec.channels == channels


@pytest.mark.parametrize(
    ("entry", "python", "conda"),
    [
        ("python", None, ()),
        ("Python = 3.10", "3.10", ()),
        ("python 3.11.*", "3.11", ()),
        ("python >=3.10, <3.13", ">=3.10,<3.13", ()),
        ("python==3.11.5", "==3.11.5", ()),
        ("python=3.13=*_cp313t", "3.13", ("python=3.13=*_cp313t",)),
        ("python-dateutil", None, ("python-dateutil",)),
        ("_libgcc_mutex=0.1=main", None, ("_libgcc_mutex=0.1=main",)),
        ("x264=1!164.3095", None, ("x264=1!164.3095",)),
        ("blas * openblas", None, ("blas * openblas",)),
        ("hdf5=*=mpi_*", None, ("hdf5=*=mpi_*",)),
        ("nvidia/label/cuda-12.1.0::CUDA", None, ("nvidia/label/cuda-12.1.0::cuda",)),
        ("pytorch[build=cuda*]", None, ("pytorch[build=cuda*]",)),
    ],
)
def test_match_specs(read, entry, python, conda):
    from rattler import MatchSpec

    spec = read(environment(entry)).spec
    assert (spec.python, spec.conda) == (python, conda)
    assert all(MatchSpec(written).name for written in spec.conda)


def test_order_empty_sections_and_naming_pip_change_nothing(read):
    clean = read(environment("a", "b", "pip", "pip: [c, d]")).spec
    assert read(environment("pip: [D, c, c]", "B", "a", rest="channels:\nvariables:")).spec == clean


def test_all_faults_come_together(refusal):
    text = """\
        chanels: [bioconda]
        dependencies:
          - python=3.10
          - python=3.11
          - numpy scipy
          - git+https://example.org/a.git
          - pandas: 2.2
          - pipp:
              - six
          - pip:
              - six=1.17
        pip: [idna]
        variables:
          MY-MODE: fast
        """
    expected = {
        1: "did you mean 'channels'?",
        4: "Python is named twice",
        5: "one package per line",
        6: "move it to the `pip:` list",
        7: "write pandas=2.2",
        8: "did you mean 'pip'?",
        11: "write six==1.17",
        12: "make it an entry of 'dependencies'",
        14: "not a valid variable name",
    }
    faults = refusal({"environment.yml": text}).splitlines()
    for fault, (line, advice) in zip(faults, expected.items(), strict=True):
        assert fault.startswith(f"environment.yml:{line}: ")
        assert advice in fault


def test_a_pip_section_that_lacks_its_colon_is_not_misread(refusal):
    assert "environment.yml:2: " in refusal(environment("pip\n    - six\n    - idna"))


def test_the_pins_of_another_platform_are_listed(refusal):
    files = environment("numpy=2.1=py312h49_0", "six=1.17.0=pyhd8ed1ab_0", "vc=14.3=h8a_21")
    assert refusal(files).splitlines() == [
        "environment.yml:2: 'numpy=2.1=py312h49_0' pins a build for Windows; write numpy=2.1",
        "environment.yml:4: 'vc=14.3=h8a_21' exists only for Windows; remove it",
        "on the machine that has the environment, run: conda env export --from-history",
    ]


@pytest.mark.parametrize(
    "files",
    [
        environment("numpy=2.1.0=py312h8_0", rest="prefix: /Users/me/envs/a"),
        environment("numpy=2.1.0=py312h8_0", "libcxx=19.1.0=ha82da77_0"),
    ],
)
def test_an_export_from_a_mac_is_recognised(refusal, files):
    assert "pins a build for macOS; write numpy=2.1.0" in refusal(files)


def test_portable_and_linux_pins_are_kept(read):
    assert read(environment("numpy=2.1", rest="prefix: C:\\envs\\a")).spec.conda == ("numpy=2.1",)
    assert len(read(environment("ld_impl_linux-64=2.43=h7_2", "libcxx=19=h1_0")).spec.conda) == 2


def test_an_explicit_list(read):
    spec = read({"list": TEXTS["explicit.txt"] + f"{CHANNEL}/noarch/tz-1-0.conda\n"}).spec
    assert spec.python == "3.12.4"
    assert spec.explicit == (
        f"{PYTHON}#{MD5}",
        f"{CHANNEL}/noarch/six-1.17.0-py_0.tar.bz2#sha256:{SHA}",
        f"{CHANNEL}/noarch/tz-1-0.conda",
    )


def test_the_pip_packages_that_conda_lock_renders_as_comments(read):
    wheel = f"idna @ https://example.org/idna-3-py3-none-any.whl#sha256={SHA}"
    assert read({"conda-linux-64.lock": f"{TEXTS['explicit.txt']}# pip {wheel}"}).spec.pip == (
        wheel,
    )


def test_a_bad_explicit_list(refusal):
    message = refusal({"list": f"@EXPLICIT\n{CHANNEL}/osx-arm64/a-1-0.conda\n{PYTHON}#12\n"})
    assert "list:2: a-1-0 is built for osx-arm64" in message
    assert "list:3: " in message


def test_conda_list_export(read, refusal):
    spec = read({"requirements.txt": TEXTS["packages.txt"]}).spec
    assert (spec.conda, spec.pip) == (("numpy=2.1.0=py312h1_0",), ("six==1.17.0",))
    assert "win-64" in refusal({"a.txt": TEXTS["packages.txt"].replace("linux-64", "win-64")})


def test_entries_that_are_not_indented_under_pip_earn_a_notice(read):
    (notice,) = read({"environment.yml": "dependencies:\n- pip:\n- six"}).notices
    assert ":2: 'pip:' is empty" in notice
    assert read({"environment.yml": "dependencies:\n- six\n- pip:"}).notices == ()
