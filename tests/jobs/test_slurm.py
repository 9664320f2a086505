"""Generated scripts, submitted to a real Slurm of two nodes."""

import json
import sys

import pytest

from tests.jobs.helpers import FOUR_RANKS, ranks
from tests.support.commands import run
from tests.support.slurm import NODES, start_cluster, wait_until

TWO_BY_TWO = ("--nodes=2", "--gpus-per-node=2")


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as started:
        yield started


class User:
    """Someone on the login node, who keeps the jobs of one name in one folder."""

    def __init__(self, cluster, folder, image):
        self.cluster, self.folder, self.image, self.name = cluster, folder, image, folder.name

    def job(self, *arguments, site="lumi", **options):
        flags = [f"--site={site}", "--account=project_1", f"--name={self.name}"]
        command = [sys.executable, "-m", "sifkit", "job", self.image, *flags, *arguments]
        return run(*self.cluster.inside(*command, cwd=self.folder), **options)

    def submit(self, *arguments, **options):
        return int(self.job("--submit", *arguments, **options).stdout)

    def finish(self):
        return self.cluster.finish(self.name)

    def log(self):
        return "".join(path.read_text() for path in self.folder.glob("*.out"))

    def output(self):
        """The log of a single job, which must succeed."""
        assert self.finish() == ["COMPLETED"], self.log()
        return self.log()

    def await_files(self, *names):
        def arrived():
            assert "FAILED" not in self.cluster.states(self.name), self.log()
            return all((self.folder / name).exists() for name in names)

        wait_until(arrived, names)


@pytest.fixture
def user(cluster, work_folder, python_image):
    return User(cluster, work_folder, python_image)


def test_four_ranks_meet_and_each_node_stages_one_copy(user, cluster):
    user.submit(*TWO_BY_TWO, "--stage", "--", "python", "sum_by_sockets.py", site="mn5")
    output = user.output()
    assert ranks(output) == FOUR_RANKS
    assert output.count("staged ") == len(NODES)
    for node in NODES:
        (copy,) = cluster.disk(node).rglob("*.sif")
        assert copy.read_bytes() == user.image.read_bytes()


def test_mpi_all_reduce(user, parallel_image):
    user.image = parallel_image
    user.submit(*TWO_BY_TWO, "--", "python", "sum_by_mpi.py")
    assert ranks(user.output()) == FOUR_RANKS


@pytest.mark.large
@pytest.mark.parametrize("starter", ["python", "torchrun"])
def test_torch_all_reduce(user, torch_image, starter):
    user.image = torch_image
    user.submit(*TWO_BY_TWO, "--", starter, "sum_by_torch.py")
    assert ranks(user.output()) == FOUR_RANKS


def test_one_task_per_node_gets_torchruns_settings(user):
    show = 'echo "$PET_NODE_RANK/$PET_NNODES $PET_NPROC_PER_NODE $PET_MASTER_ADDR:$PET_MASTER_PORT"'
    user.submit(*TWO_BY_TWO, "--tasks-per-node=1", "--", "sh", "-c", show)
    first, second = sorted(line.split() for line in user.output().splitlines() if "/2 " in line)
    assert (first[:2], second[:2]) == (["0/2", "2"], ["1/2", "2"])
    assert first[2] == second[2] != ":"


def test_time_limit_warning_reaches_every_rank(user, cluster):
    job = user.submit(*TWO_BY_TWO, "--", "python", "await_warning.py", 0)
    user.await_files(*(f"ready-{rank}" for rank in range(4)))
    cluster.run("scontrol", "update", f"job={job}", "TimeLimit=4")  # Within the last 5 minutes.
    user.output()
    assert [path.read_text() for path in user.folder.glob("warned-*")] == ["SIGUSR1"] * 4


@pytest.mark.large
def test_warning_reaches_torchruns_workers(user, cluster, torch_image):
    user.image = torch_image
    job = user.submit(*TWO_BY_TWO, "--", "torchrun", "await_warning.py", 0)
    user.await_files(*(f"ready-{rank}" for rank in range(4)))
    cluster.run("scontrol", "update", f"job={job}", "TimeLimit=4")
    user.finish()
    assert [path.read_text() for path in user.folder.glob("warned-*")] == ["SIGTERM"] * 4


def test_chain_resumes_and_then_ends_with_nothing_pending(user):
    user.submit("--restarts=5", "--", "python", "train.py", 3)
    assert user.finish() == ["FAILED", "FAILED", "COMPLETED", "CANCELLED"]
    assert (user.folder / "checkpoint").read_text().split() == ["0", "1", "2"]


def test_printed_chain_gives_up(user, cluster, hpcrun):
    train = ("python", "train.py", 9)
    script = user.job("--restarts=1", f"--launcher={hpcrun}", "--", *train).stdout
    cluster.run("sbatch", input=script, cwd=user.folder)
    assert user.finish() == ["FAILED", "FAILED"]


def test_cancelling_a_run_ends_its_chain(user, cluster):
    job = user.submit("--restarts=2", "--", "python", "await_warning.py", 3)
    user.await_files("ready-0")
    assert cluster.states(user.name) == ["RUNNING", "PENDING"]
    cluster.run("scancel", job)
    assert user.finish() == ["CANCELLED", "CANCELLED"]


@pytest.mark.large  # Slurm's shortest limit is a minute.
def test_chain_resumes_after_a_time_out(user):
    hang_once = "test $SIFKIT_RESTART = 1 || sleep 600"
    user.submit("--restarts=2", "--time=1m", "--warn-before=0s", "--", "sh", "-c", hang_once)
    assert user.finish() == ["TIMEOUT", "COMPLETED", "CANCELLED"]


def test_dependencies(user):
    failed = user.submit("--", "false")
    user.submit(f"--dependency=afterok:{failed}", "--", "true")
    user.submit(f"--dependency=afternotok:{failed}", f"--dependency=after:{failed}", "--", "true")
    assert user.finish() == ["FAILED", "CANCELLED", "COMPLETED"]


def test_text_and_umask_arrive_unchanged(user, cluster):
    words = ["it's", '"$(id)"', "a\n#SBATCH --hold", "", ":", "%j", "é"]
    dump = "import json, sys; json.dump(sys.argv[1:], open('words', 'w'))"
    name = """a 'b' "c" \\ #d $(id)/"""
    job = user.submit(f"--name={name}", "--", "python", "-c", dump, *words, umask=0o027)
    assert cluster.run("squeue", "-h", "--states=all", f"-j{job}", "-o%j") == f"{name}\n"
    assert cluster.finish(name) == ["COMPLETED"]
    assert json.loads((user.folder / "words").read_text()) == words
    assert (user.folder / "words").stat().st_mode & 0o777 == 0o640


def test_slurms_own_refusal_is_shown(user):
    result = user.job("--submit", "--nodes=3", "--queue=largest", "--", "true", status=1)
    assert "sbatch refused the job" in result.stderr
    assert "invalid partition" in result.stderr.lower()
