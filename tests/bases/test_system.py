import pytest
from hypothesis import given
from hypothesis import strategies as st

from sifkit import bases
from sifkit.bases.python import which
from sifkit.bases.system import SystemPackage, SystemPackages
from tests.bases.making import merge, refused
from tests.support.commands import run
from tests.support.rootfs import folder, layer, program, symlink, system_layer

INTERPRETER = program(b"\x7fELF..\x003.12.3\x00..")
LIBC = {
    "lib64/ld-linux-x86-64.so.2": program(b""),
    "lib64/libc.so.6": "GNU C Library (GNU libc) stable release version 2.28, by its authors",
}
DEBIAN = LIBC | {
    "usr/bin/python3.12": INTERPRETER,
    "usr/bin/python3": symlink("python3.12"),
    "usr/lib/python3.12/os.py": "",
    "usr/lib/python3.12/site.py": "dist-packages",
    "usr/lib/python3/dist-packages/PyYAML-6.egg-info": "Name: PyYAML\nVersion: 6.0\n",
    "usr/lib/python3/dist-packages/six-1.egg-info/PKG-INFO": "Name: six\nVersion: 1.0\n",
    "usr/local/lib/python3.12/dist-packages/six-2.dist-info/METADATA": "Name: six\nVersion: 2.0\n",
}
SYSTEM_SITES = ("/usr/local/lib/python3.12/dist-packages", "/usr/lib/python3/dist-packages")
VENV_SITE = "/opt/venv/lib/python3.12/site-packages"
VENV = {
    "opt/venv/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
    "opt/venv/bin/python3": symlink("/usr/bin/python3"),
    "opt/venv/lib64": symlink("lib"),
    f"{VENV_SITE}/torch-2.dist-info/METADATA": "Name: torch\r\nVersion: 2.11.0+rocm\r\n",
}


def survey(entries, **variables):
    return bases.read_contents(merge(layer(entries)), variables)


def test_a_real_glibc():
    found = bases.read_contents(merge(system_layer()), {})
    assert f"glibc {found.glibc}\n" == run("getconf", "GNU_LIBC_VERSION").stdout
    assert (found.python, found.distributions) == (None, ())


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("lib/ld-musl-x86_64.so.1", "uses musl"),
        ("lib/ld-linux-aarch64.so.1", "is not for x86-64"),
        ("bin/busybox", "has no glibc"),
    ],
)
def test_unusable_bases(name, why):
    with refused(why, hint="glibc"):
        survey({name: ""})


def test_a_compiler_must_be_on_the_path():
    entries = LIBC | {"opt/gcc/bin/gcc": program(b""), "usr/bin/cc": symlink("gone")}
    files = survey(entries).files
    assert not any(which(files, name, {}) for name in ("cc", "gcc"))
    assert which(files, "gcc", {"PATH": "/opt/gcc/bin"})


def test_debians_python():
    found = survey(DEBIAN)
    assert found.python == bases.BasePython("/usr/bin/python3.12", "3.12.3", SYSTEM_SITES)
    assert [(item.name, item.version, item.from_os) for item in found.distributions] == [
        ("pyyaml", "6.0", True),
        ("six", "2.0", False),
    ]


@pytest.mark.parametrize("copies", [{}, {"opt/venv/bin/python3": INTERPRETER}])
def test_a_venv(copies):
    found = survey(DEBIAN | VENV | copies, PATH="/opt/venv/bin:/usr/bin", PYTHONPATH=VENV_SITE)
    assert found.python == bases.BasePython("/usr/bin/python3.12", "3.12.3", (VENV_SITE,))
    [torch] = found.distributions
    assert (torch.version, torch.folder, torch.from_os) == ("2.11.0+rocm", VENV_SITE, False)
    assert torch.metadata.startswith("Name: torch")


def test_the_order_of_sys_path():
    entries = DEBIAN | VENV | {"first": folder(), "more": folder()}
    entries["opt/venv/pyvenv.cfg"] = "home = /usr/bin\ninclude-system-site-packages = true\n"
    entries[f"{VENV_SITE}/more.pth"] = "# why\nimport os\n/more\n/absent\n"
    found = survey(entries, PATH="/opt/venv/bin", PYTHONPATH="/first::relative")
    assert found.python.site_packages == ("/first", VENV_SITE, "/more", *SYSTEM_SITES)


def test_red_hats_python():
    site = "usr/lib64/python3.9/site-packages"
    found = survey(
        LIBC
        | {
            "usr/bin/python3": program(b"\x7fELF"),
            "usr/lib64/libpython3.9.so.1.0": b"\x003.9.18\x00",
            "usr/lib64/python3.9/os.py": "",
            f"{site}/dnf-4.dist-info/METADATA": "Name: dnf\nVersion: 4\n",
            f"{site}/dnf-4.dist-info/INSTALLER": "rpm\n",
            "var/lib/rpm/rpmdb.sqlite": "",
        }
    )
    assert found.python == bases.BasePython("/usr/bin/python3", "3.9.18", (f"/{site}",))
    assert found.distributions[0].from_os
    assert found.system_packages.unseen == ("the packages that rpm installed",)


def test_a_script_is_no_interpreter():
    assert survey(DEBIAN | {"usr/local/bin/python3": program(b"#!/bin/sh\n")}).python is None


def test_dpkgs_packages():
    status = (
        "Package: zlib1g\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1:1.3\n"
        "Description: x\n Version: of something else\n\n"
        "Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n"
    )
    release = 'ID=ubuntu\nVERSION_ID="24.04"\n'
    found = survey(LIBC | {"var/lib/dpkg/status": status, "etc/os-release": release})
    packages = (SystemPackage("zlib1g", "1:1.3", "amd64"),)
    assert found.system_packages == SystemPackages("ubuntu", "24.04", packages, ())
    assert "no package database" in survey(LIBC).system_packages.unseen[0]


@given(
    st.sampled_from([*DEBIAN, *VENV, "var/lib/dpkg/status", f"{VENV_SITE}/a.pth"][len(LIBC) :]),
    st.binary() | st.sampled_from([folder(), symlink("."), symlink("python3"), "home = \n"]),
)
def test_any_file_may_hold_anything(empty_cache, path, content):
    found = survey(DEBIAN | VENV | {path: content}, PATH="/opt/venv/bin:/usr/bin")
    assert found.python or not found.distributions
    assert found.system_packages.unseen
