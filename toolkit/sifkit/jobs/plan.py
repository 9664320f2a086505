"""Fit a request to a site: its share of a node, and a queue whose limits it keeps."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import PurePath

from hpcrun.site import UserSite
from sifkit.core import progress
from sifkit.core.errors import SifkitError, did_you_mean
from sifkit.jobs import shell
from sifkit.jobs.request import Request, clock
from sifkit.sites import Site
from sifkit.sites.batch import WORD, Batch, Queue, Share

DEFAULT_SECONDS = 3600
LONGEST_DEFAULT_WARNING = 300


@dataclass(frozen=True)
class Shape:
    """What a job takes of each node. None is left to the scheduler."""

    tasks: int
    cpus_per_task: int | None
    memory_gb: int | None

    @property
    def cores(self) -> int:
        return self.tasks * (self.cpus_per_task or 1)


@dataclass(frozen=True, kw_only=True)
class Job:
    """A request with every choice made."""

    request: Request
    batch: Batch
    queue: Queue
    shape: Shape
    account: str | None
    seconds: int

    @property
    def name(self) -> str:
        return self.request.name or PurePath(self.request.image).stem

    @property
    def label(self) -> str:
        """The name, in characters that every scheduler and file name can hold."""
        return shell.label(self.name)

    @property
    def tasks(self) -> int:
        return self.request.nodes * self.shape.tasks

    @property
    def warning_seconds(self) -> int:
        chosen = self.request.warning_seconds
        return min(self.seconds // 10, LONGEST_DEFAULT_WARNING) if chosen is None else chosen

    @property
    def signal(self) -> str:
        # torchrun passes TERM on to its workers, but dies of USR1.
        return self.request.signal or ("TERM" if self.request.runs_torchrun else "USR1")

    @property
    def argv(self) -> tuple[str, ...]:
        """What each task runs."""
        image = self.request.image
        guarded = f"./{image}" if image.startswith("-") else image
        return (*self.request.launcher, guarded, *self.request.command)


def plan(request: Request, site: Site) -> Job:
    """The job that `site` would accept for `request`."""
    if site.batch is None:
        raise SifkitError(
            f"the site {site.name} has no scheduler",
            hint="name a cluster with --site, or a recipe that has a `batch` key",
        )
    if request.mpi and site.batch.scheduler != "slurm":
        raise SifkitError("only Slurm can start MPI ranks in an image", hint="leave out --mpi")
    shape = _shape(request, site.batch.per_gpu)
    queue = _choose(_candidates(request, site.batch, site.name), request, shape, site.name)
    if queue.whole_nodes:  # The job pays for all of the memory, so it may as well have it.
        shape = Shape(shape.tasks, shape.cpus_per_task, request.memory_gb or queue.memory_gb)
    job = Job(
        request=request,
        batch=site.batch,
        queue=queue,
        shape=shape,
        account=request.account or (_own_account(site) if site.batch.needs_account else None),
        seconds=request.seconds or int(min(DEFAULT_SECONDS, (queue.hours or math.inf) * 3600)),
    )
    if job.account and not re.fullmatch(WORD, job.account):
        raise SifkitError(f"{job.account!r} is not an account name", hint="check --account")
    if job.warning_seconds >= job.seconds:
        raise SifkitError(
            f"the warning would come before the job of {clock(job.seconds)} starts",
            hint="shorten --warn-before or lengthen --time",
        )
    return job


def _shape(request: Request, share: Share) -> Shape:
    gpus = request.gpus_per_node
    tasks = request.tasks_per_node or (1 if request.runs_torchrun else max(gpus, 1))
    fewest = math.ceil(gpus * (share.min_cores or 0) / tasks)
    fair = max(gpus * (share.cores or 0) // tasks, fewest)
    if request.cpus_per_task and request.cpus_per_task < fewest:
        raise SifkitError(
            f"the site requires at least {share.min_cores} cores with each GPU",
            hint=f"ask for --cpus-per-task {fewest}, or leave it out",
        )
    memory = request.memory_gb or gpus * (share.memory_gb or 0)
    return Shape(tasks, request.cpus_per_task or fair or None, memory or None)


def _candidates(request: Request, batch: Batch, site: str) -> list[Queue]:
    """The queues that the request may mean, whatever their limits."""
    kind = "GPU" if request.gpus_per_node else "CPU"
    suitable = [queue for queue in batch.queues if bool(queue.gpus) == (kind == "GPU")]
    if name := request.queue:
        for queues in (suitable, batch.queues):
            if named := [queue for queue in queues if queue.name == name]:
                return named
        if not re.fullmatch(WORD, name):
            raise SifkitError(f"{name!r} is not a queue name", hint="check --queue")
        known = {queue.name for queue in batch.queues if queue.name}
        suggestion = f"; {did_you_mean(name, known)}" if known else ""
        progress.warn(f"{site}'s recipe has no queue {name}, so no limit is checked{suggestion}")
        return [Queue(name=name, gpus=request.gpus_per_node)]
    use = "debug" if request.debug else "default"
    if not (usable := [queue for queue in suitable if queue.use == use]):
        raise SifkitError(
            f"{site} has no {use} queue for {kind} jobs",
            hint="leave out --debug" if request.debug else "check --gpus-per-node, or use --queue",
        )
    return usable


def _choose(queues: list[Queue], request: Request, shape: Shape, site: str) -> Queue:
    """The first queue that accepts the job, preferring one that bills only what the job uses."""

    def wasteful(queue: Queue) -> bool:
        if queue.gpus:
            return queue.whole_nodes and request.gpus_per_node < queue.gpus
        return queue.whole_nodes and shape.cores < (queue.cores or 0)

    faults = {queue: _faults(queue, request, shape) for queue in queues}
    best = min(queues, key=lambda queue: (len(faults[queue]), wasteful(queue)))
    if faults[best]:
        reasons = dict.fromkeys(
            f"\n  {queue.name or 'its queue'} allows {' and '.join(faults[queue])}"
            for queue in queues
        )
        hint = "ask for less"
        if best.hours and (request.seconds or 0) > best.hours * 3600:
            hint += "; --restarts carries a long run across jobs"
        raise SifkitError(f"{site} would refuse this job:{''.join(reasons)}", hint=hint)
    if wasteful(best):
        progress.warn(f"{best.name} bills whole nodes, and this job uses only a part of each")
    return best


def _faults(queue: Queue, request: Request, shape: Shape) -> list[str]:
    """Each limit of `queue` that the job exceeds, worded to follow "allows"."""
    limits = [
        (request.nodes, queue.nodes, "node{s}"),
        (request.gpus_per_node, queue.gpus, "GPU{s} per node"),
        (shape.cores, queue.cores, "core{s} per node"),
        (shape.memory_gb or 0, queue.memory_gb, "GB per node"),
        ((request.seconds or 0) / 3600, queue.hours, "hour{s}"),
    ]
    faults = [
        f"at most {limit:g} {unit.format(s='' if limit == 1 else 's')} (not {asked:g})"
        for asked, limit, unit in limits
        if limit is not None and asked > limit
    ]
    if request.restarts and queue.jobs == 1:
        faults.append("one job at a time (--restarts needs two)")
    return faults


def _own_account(site: Site) -> str:
    """The account that the environment names, or else the user's only project."""
    if account := os.environ.get("SBATCH_ACCOUNT") or os.environ.get("SLURM_JOB_ACCOUNT"):
        return account
    projects = own_projects(site)
    if len(projects) == 1:
        return projects[0]
    raise SifkitError(
        f"{site.name} refuses a job that names no account",
        hint=f"add --account {' or '.join(projects) or 'PROJECT'}",
    )


def own_projects(site: Site) -> list[str]:
    """The projects that hpcrun would find for this user; none away from the site."""
    return UserSite(site.for_launcher(), os.environ).projects
