import os
import shutil

import pytest

from sifkit import bases
from sifkit.bases import definition
from tests.bases.making import pin, refused, tree_of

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
