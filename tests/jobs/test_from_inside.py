"""Programs in an image that use a real Slurm of two nodes."""

import os
import re

import pytest

from tests.jobs.folder.laptop import write
from tests.support.commands import run, wait_until
from tests.support.tools import require

SUBMITIT = "workers_by_submitit.py"
HYDRA = "workers_by_hydra.py --multirun hydra/launcher=submitit_slurm +number=0,1"
DASK = "workers_by_dask.py"
SNAKEFILE = """
REPORT = "python -c 'import sys; print(sys.prefix)'; echo $SLURM_JOB_ID"
rule second:
    input: "first.txt"
    output: "second.txt"
    shell: "(cat {input}; " + REPORT + ") > {output}"
rule first:
    output: "first.txt"
    shell: "(" + REPORT + ") > {output}"
"""
# Snakemake would ask `sacct` for the state of its jobs, and this cluster keeps no accounts.
SLURM_EXECUTOR = "slurm --slurm-status-command=squeue --slurm-init-seconds-before-status-checks=2"


def test_a_job_that_is_submitted_inside_starts_on_the_host(user, hpcrun):
    script = """
        sbatch --quiet --wait -N2 -o job.out --wrap 'srun sh -c "echo $PATH ${CONDA_PREFIX-none}"'
        cat job.out; echo typed | srun --quiet sh -c 'cat; exit 3'; echo $?
    """
    command = user.cluster.inside(hpcrun, user.image, "sh", "-c", script, cwd=user.folder)
    result = run(*command, env={"PATH": "/usr/bin:/bin", "CONDA_PREFIX": None})
    assert result.stdout == "/usr/bin:/bin none\n" * 2 + "typed\n3\n"


@pytest.mark.large
@pytest.mark.parametrize(
    ("command", "flags"),
    [(SUBMITIT, ""), (SUBMITIT, "--venv dev"), (SUBMITIT, "--unpack"), (HYDRA, ""), (DASK, "")],
    ids=["submitit", "submitit-venv", "submitit-unpacked", "hydra", "dask"],
)
def test_workers_run_in_slurm_jobs_inside_the_image(
    user, cluster, work_folder, hpcrun, image_with, command, flags
):
    image = image_with("workers", "pip, {pip: [submitit, hydra-submitit-launcher, dask-jobqueue]}")
    launch = cluster.inside(hpcrun, *flags.split(), image, "python", cwd=work_folder)
    env = {"HPCRUN_UNPACK_DIR": "/tmp/copies"}  # The path must be short.
    prefix = run(*launch, "-c", "import sys; print(sys.prefix)", env=env).stdout.strip()
    output = run(*launch, *command.split(), env=env).stdout
    assert re.findall(r"task \d job .*", output) == [
        f"task {number} job True prefix {prefix}" for number in (0, 1)
    ]


@pytest.mark.large
@pytest.mark.parametrize(
    "executor",
    [SLURM_EXECUTOR, "cluster-generic --cluster-generic-submit-cmd=sbatch"],
    ids=["slurm", "cluster-generic"],
)
def test_snakemake_runs_each_rule_in_a_job_inside_the_image(user, hpcrun, image_with, executor):
    plugins = "snakemake-executor-plugin-slurm, snakemake-executor-plugin-cluster-generic"
    image = image_with("snakemake", f"pip, {{pip: [snakemake, {plugins}]}}")
    (user.folder / "Snakefile").write_text(SNAKEFILE)
    command = hpcrun, image, "snakemake", "--jobs=2", "--executor", *executor.split()
    # Snakemake removes SLURM_CONF before it calls srun. A real cluster has the file in /etc.
    settings = f"SLURM_CONF={user.cluster.folder}/slurm.conf"
    srun = write(
        user.folder / "bin/srun", f'#!/bin/sh\n{settings} exec {require("srun")} "$@"', 0o755
    )
    env = {"HOME": user.folder, "PATH": f"{srun.parent}:{os.environ['PATH']}"}
    run(*user.cluster.inside(*command, cwd=user.folder), env=env)

    report = (user.folder / "second.txt").read_text()
    first, second = re.fullmatch(r"/opt/env\n(\d+)\n/opt/env\n(\d+)\n", report).groups()
    assert first != second


def test_the_images_programs_run_in_the_image_however_they_are_submitted(user, hpcrun):
    code = "import sys; print(sys.prefix, *sys.argv[1:])"
    (user.folder / "where.py").write_text(f"#!/opt/env/bin/python\n#SBATCH -o named.out\n{code}\n")
    script = """
        sbatch -Q -W -o wrap.out --wrap 'srun -N1 /opt/env/bin/python where.py wrap' &
        printf '#!/bin/sh\\n/opt/env/bin/python where.py pipe' | sbatch -Q -W -o pipe.out &
        sbatch -Q -W where.py named &
        srun -Q -N2 /opt/env/bin/python where.py step
        wait; cat wrap.out pipe.out named.out
    """
    result = run(*user.cluster.inside(hpcrun, user.image, "sh", "-c", script, cwd=user.folder))
    ways = "step", "step", "wrap", "pipe", "named"
    assert result.stdout.splitlines() == [f"/opt/env {way}" for way in ways]


@pytest.mark.large
def test_lightning_requeues_itself_and_resumes(user, cluster, work_folder, image_with):
    user.image = image_with("launchers", "pytorch * cpu_generic*, accelerate, lightning")
    job = user.submit("--nodes=2", "--", "python", "requeue_by_lightning.py")
    user.await_files("training-0", "training-1")
    cluster.run("scancel", "--signal=URG", job)  # As Slurm does near the time limit.
    wait_until(lambda: cluster.states(user.name) == ["PENDING"], "the requeue", 300)
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now")  # Or it waits two minutes.

    assert user.finish() == ["COMPLETED"], user.log()
    for rank in (0, 1):
        first, second = (int((work_folder / f"run-{n}-rank-{rank}").read_text()) for n in (0, 1))
        assert first == 0
        assert second >= 3
