import os
import shutil

import pytest

from sifkit import bases
from sifkit.bases import definition
from tests.bases.making import pin, refused, tree_of
from tests.provenance.studies import Study
from tests.sources.making import write as write_files

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def write(project, system_image):
    (project / "base").mkdir()
    header = f"Bootstrap: docker\nFrom: {system_image}\n"
    return lambda sections: (project / "base/my.def").write_text(header + sections)


def test_runs_commands_and_keeps_files_and_variables(project, write, builder, empty_cache, capfd):
    (project / "base/note").write_text("hello")
    write(
        "%files\n  note /note\n"
        "%post\n  cat /note /note > /twice\n  cat /proc/self/uid_map > /users\n  echo chatter\n"
        '%environment\n  export PATH="/opt/tool/bin:$PATH"\n'
    )
    pinned = pin(project, definition="base/my.def")
    assert (pinned.kind, pinned.source, pinned.reproducible) == ("definition", "base/my.def", False)
    assert pinned.variables == {"PATH": "/opt/tool/bin:/usr/bin", "FROM_BELOW": "yes"}
    tree = tree_of(pinned, project, offline=True)
    assert tree.read_bytes("/twice") == b"hellohello"
    if os.geteuid() == 0:
        assert int(tree.read_bytes("/users").split()[2]) > 1, "apt needs to switch users"
    assert capfd.readouterr().out == ""
    assert pin(project, definition="base/my.def", offline=True) == pinned

    (project / "base/unrelated").write_text("x")
    assert bases.is_current(pinned, project)
    (project / "base/note").write_text("changed")
    assert not bases.is_current(pinned, project)
    shutil.rmtree(empty_cache)
    with refused("is missing or has changed"):
        tree_of(pinned, project)


def test_a_failing_step_shows_what_it_said(project, write, builder):
    write("%post\n  echo no such $((6 * 7)) >&2\n  exit 3\n")
    with refused(r"(?s)cannot build base/my.def.*no such 42.*exit status 3"):
        pin(project, definition="base/my.def")


def test_inputs(project):
    for name in ("a.c", "b.c", "with space", "first.sif", "staged", "echo", "target"):
        (project / name).touch()
    (project / "link.c").symlink_to("target")
    (project / "my.def").write_text(
        "Bootstrap: localimage\nFrom: first.sif\nStage: one\n"
        '%files\n  # staged\n  *.c /src/\n  "with space" /x\n%post\n  echo\n'
        "Bootstrap: docker\nFrom: echo\n%files from one\n  staged /y\n"
    )
    found = definition.HANDLER.inputs(project / "my.def")
    assert sorted(found) == ["a.c", "b.c", "first.sif", "my.def", "target", "with space"]


def test_no_runtime(monkeypatch, tmp_path):
    (tmp_path / "my.def").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with refused("my.def needs Apptainer or SingularityCE", hint="sifkit runtime install"):
        pin(tmp_path, definition="my.def")
    monkeypatch.setenv("HPCRUN_RUNTIME", "absent")
    with refused("HPCRUN_RUNTIME is 'absent'"):
        pin(tmp_path, definition="my.def")


def test_no_privileges(runtime, monkeypatch, tmp_path):
    """A login node like LUMI's: no root, no user namespaces, and proot only from a module."""
    (tmp_path / "my.def").touch()
    monkeypatch.setenv("HPCRUN_RUNTIME", str(runtime))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 65534)
    monkeypatch.setattr(definition, "_has_user_namespaces", lambda: False)
    with refused("my.def runs commands as root", hint="proot"):
        pin(tmp_path, definition="my.def")


def test_files_copies_nothing_that_git_ignores(project, write, builder, capsys):
    files = {".gitignore": "*.key", "app/a.py": "1", "app/a.key": "", "app/lib/b.py": "2"}
    write_files(project / "base", files | {"named.key": "3", "my app/c": "4", "my app/c.key": ""})
    write('%files\n app /opt/app\n app/. /flat\n app/* /each/\n "my app"\n named.key /named.key\n')
    pinned = pin(project, definition="base/my.def")
    tree = tree_of(pinned, project, offline=True)
    for folder in ("/opt/app", "/flat", "/each"):
        assert tree.listdir(folder) == ["a.py", "lib"]
        assert tree.lookup(f"{folder}/lib/b.py", follow=False).size == 1
    assert (tree.listdir("/my app"), tree.read_bytes("/named.key")) == (["c"], b"3")
    assert "ignores: base/app/a.key and base/my app/c.key;" in capsys.readouterr().err
    write_files(project / "base", {"app/a.key": "edited"})
    assert bases.is_current(pinned, project)


def test_inputs_behind_links_and_arguments(project):
    write_files(project, {"app/a": "", "shared/b": "", "v2.txt": "", "tool": ""})
    (project / "app/b").symlink_to("../shared/b")
    (project / "my.def").write_text(
        "%arguments\n  V=2\n%files\n  app /\n  v{{ V }}.txt /\n%appfiles one\n  tool\n"
    )
    found = definition.HANDLER.inputs(project / "my.def")
    assert sorted(found) == ["app", "app/a", "my.def", "shared/b", "tool", "v2.txt"]


@pytest.mark.parametrize(
    "command",
    [
        "cp a $APPTAINER_ROOTFS/",
        "echo $(cat a) > b",
        "mkdir a && cp b a",
        "touch -r a b",
        "./a.sh",
        "echo $VERSION > $APPTAINER_ROOTFS/version",
        "echo \"'$VERSION'\" > a",
    ],
)
def test_a_setup_section_that_may_read_files_is_refused(tmp_path, command):
    harmless = "%setup\n  # a folder\n  mkdir -p ${APPTAINER_ROOTFS}/data\n  touch a\n\n"
    (path := tmp_path / "my.def").write_text(f"{harmless}%post\n  {command}\n")
    definition.HANDLER.refuse_what_is_lost(path, "my.def")
    path.write_text(f"{harmless}  {command}\n")
    with refused("my.def:6: %setup may read files", hint="%files"):
        pin(tmp_path, definition="my.def")


def test_so_is_a_pre_section(tmp_path):
    (tmp_path / "my.def").write_text("%pre\n  cp a $APPTAINER_ROOTFS/\n")
    with refused("my.def:2: %pre may read files", hint="%files"):
        pin(tmp_path, definition="my.def")


def test_an_environment_section_that_needs_a_shell_is_refused(tmp_path):
    first = "Bootstrap: scratch\n%environment\n  conda activate\nBootstrap: scratch\n"
    (path := tmp_path / "my.def").write_text(f"{first}%environment\n  export A=1:$A\n")
    definition.HANDLER.refuse_what_is_lost(path, "my.def")
    path.write_text("%environment\n  export A=1\n  . /opt/tool/settings.sh\n")
    with refused(r"%environment has `\. /opt/tool/settings.sh`", hint="variables"):
        pin(tmp_path, definition="my.def")


@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_an_image_is_as_private_as_what_its_base_copies(project, write, builder, mode):
    (project / "base/note").write_text("hello")
    (project / "base/note").chmod(mode)
    write("%files\n  note /note\n")
    study = Study(project, base={"definition": "base/my.def"})
    study.data["base"] = pin(project, definition="base/my.def").dump()
    assert study.build(project / "a.sif").stat().st_mode & 0o777 == mode
    (project / "base/my.def").unlink()  # The cache has the base, but not its files' permissions.
    assert study.build(project / "b.sif").stat().st_mode & 0o777 == 0o600
