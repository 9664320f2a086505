"""The files under .github: linted, and the action's commands run as a runner would."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from sifkit import net
from sifkit.core.files import sha256_file
from sifkit.core.version import VERSION
from sifkit.sites import cluster_names
from tests.support import s3
from tests.support.commands import run, sifkit
from tests.support.tools import ROOT, require

ACTION_PATH = ROOT / ".github/actions/publish"
ACTION = yaml.safe_load((ACTION_PATH / "action.yml").read_text())
OWN_SPEC = "recipes/examples/sifkit/sifkit.yaml"
TAG = {"github.ref_type": "tag", "github.ref_name": "v2"}
PULL_REQUEST = {"github.ref_type": "branch", "github.ref_name": "7/merge"}


def test_actionlint_accepts_the_workflows_the_action_and_the_documented_example(tmp_path):
    workflows = shutil.copytree(ROOT / ".github", tmp_path / ".github") / "workflows"
    (tmp_path / ".git").mkdir()
    example = re.search("```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    (workflows / "example.yml").write_text(re.sub(r"OWNER/sifkit(\S+)@\S+", r".\1", example))
    # actionlint does not look inside an action, so its steps are handed over as a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    as_workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    (workflows / "action.yml").write_text(yaml.safe_dump(as_workflow))
    run(require("actionlint", "utilities"), cwd=tmp_path)


def test_other_peoples_actions_are_pinned_to_commits():
    text = "".join(path.read_text() for path in ROOT.glob(".github/**/*.yml"))
    theirs = re.findall(r"uses: ([^.]\S+)", text)
    assert theirs
    assert [name for name in theirs if not re.search("@[0-9a-f]{40}$", name)] == []


def test_the_examples_workflow_names_files_that_exist():
    workflow = yaml.safe_load((ROOT / ".github/workflows/examples.yml").read_text())
    matrix = workflow["jobs"]["image"]["strategy"]["matrix"]
    assert sorted(matrix["site"]) == cluster_names()
    for example in matrix["example"]:
        assert (ROOT / "recipes/examples" / example["name"] / example["file"]).is_file()


def test_sifkits_own_image_holds_this_version():
    assert f"dist/sifkit-{VERSION}-py3" in (ROOT / OWN_SPEC).read_text()


def evaluate(expression, context):
    """As much of GitHub's expression language as the action's `run` steps use."""
    python = re.sub(r"[a-z]+\.[\w.-]+", lambda name: repr(context[name[0]]), expression)
    return eval(python.replace("&&", "and").replace("||", "or"), {})


def run_action(temp, event, inputs, steps):
    """Run the named steps as a self-hosted runner would, and return the summary."""
    context = {f"inputs.{name}": spec.get("default") for name, spec in ACTION["inputs"].items()}
    context |= {f"inputs.{name}": value for name, value in inputs.items()} | event
    temp.mkdir(exist_ok=True)
    files = {f"GITHUB_{name}": temp / name for name in ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")}
    for path in files.values():
        path.write_text("")

    def assignments(name):
        return dict(line.split("=", 1) for line in files[name].read_text().splitlines())

    for step in ACTION["runs"]["steps"]:
        if step.get("id") not in steps or not evaluate(step.get("if", "True"), context):
            continue
        own = {
            name: re.sub(r"\$\{\{ (.*?) }}", lambda found: evaluate(found[1], context), value)
            for name, value in step.get("env", {}).items()
        }
        folders = [*files["GITHUB_PATH"].read_text().split(), Path(sys.executable).parent]
        env = {
            **files,
            **assignments("GITHUB_ENV"),
            **own,
            "RUNNER_TEMP": temp,
            "GITHUB_ACTION_PATH": ACTION_PATH,
            "PATH": ":".join(map(str, [*folders, os.environ["PATH"]])),
        }
        run("bash", "-eo", "pipefail", "-c", step["run"], env=env)
        for name, value in assignments("GITHUB_OUTPUT").items():
            context[f"steps.{step['id']}.outputs.{name}"] = value
    return files["GITHUB_STEP_SUMMARY"].read_text()


@pytest.fixture
def builder(request, apptainer, monkeypatch):
    """A store and a runtime, on a machine that still trusts the package registries."""
    usual = Path(net.ca_bundle()).read_text()
    store = request.getfixturevalue("store")
    both = Path.home() / "trusted.pem"
    both.write_text(usual + Path(store.server.certificate).read_text())
    for name in net.CA_VARIABLES:
        monkeypatch.setenv(name, str(both))
    monkeypatch.setenv("HPCRUN_RUNTIME", str(apptainer))
    return store


@pytest.fixture
def project(builder):
    """A research group's repository, and its inputs to the action."""
    Path("sifkit.yaml").write_text("name: train\npython: '3.12'\ntests: [python -c 'import ssl']")
    sifkit("lock", "sifkit.yaml", "--site", "lumi")
    return {
        "spec": "sifkit.yaml",
        "site": "lumi",
        "destination": f"{builder.root}/train",
        "endpoint": os.environ["AWS_ENDPOINT_URL"],
        "access-key": s3.ACCESS_KEY,
        "secret-key": s3.SECRET_KEY,
        "public": "true",
    }


def follow_the_summary(summary):
    """Do on a cluster what the summary says, and return what the image's Python prints."""
    commands = re.search("~~~sh\n(.*)~~~", summary, re.DOTALL)[1]
    run("sh", "-ec", commands, env={"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
    (pulled,) = set(Path().glob("*.sif")) - {Path("train-v2.sif")}
    assert f"SHA-256 {sha256_file(pulled)}" in summary
    program = "import sys; print(sys.prefix)"
    return run("./hpcrun", "--site", "local", pulled, "python", "-c", program).stdout


def test_the_action_builds_on_a_pull_request_and_publishes_on_a_tag(builder, project, tmp_path):
    summary = run_action(tmp_path / "runner", PULL_REQUEST, project, ("build", "push"))
    assert re.search("SHA-256 [0-9a-f]{64}", summary)
    assert builder.objects() == []

    summary = run_action(tmp_path / "runner", TAG, project, ("build", "push"))
    assert follow_the_summary(summary) == "/opt/env\n"

    Path("sifkit.yaml").write_text("name: train\npython: '3.11'")
    with pytest.raises(AssertionError, match="sifkit lock"):
        run_action(tmp_path / "runner", TAG, project, ("build", "push"))


@pytest.mark.large
def test_the_action_installs_all_that_it_needs(project, tmp_path, monkeypatch):
    monkeypatch.delenv("HPCRUN_RUNTIME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    summary = run_action(tmp_path / "runner", TAG, project, ("install", "build", "trim", "push"))
    assert follow_the_summary(summary) == "/opt/env\n"


@pytest.mark.large
def test_two_files_are_enough_to_pull(builder, small_image, tmp_path):
    spec = tmp_path / OWN_SPEC
    spec.parent.mkdir(parents=True)
    shutil.copy(ROOT / OWN_SPEC, spec)
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path / "dist", ROOT)
    sifkit("build", spec, "-o", "sifkit.sif", "--require-tests")
    sifkit("launcher", "-o", "hpcrun")
    image = small_image("local")
    sifkit("push", image, f"{builder.root}/train:v1")
    run(
        require("python3.6", "python36"), "hpcrun", "sifkit.sif",
        "sifkit", "pull", f"{builder.root}/train:v1",
        env={"HPCRUN_SITE": None},
    )  # fmt: skip
    assert Path("train-v1.sif").read_bytes() == image.read_bytes()
