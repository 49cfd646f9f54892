"""The routes that steer accepted jobs, and the listing behind the look-alikes of Slurm's commands."""

from typing import Annotated, Any, Literal, NamedTuple

import flask
from pydantic import Field

from wattherd.web.api.job_bodies import MAX_PER_REQUEST, Id
from wattherd.web.api.jobs import require_owner
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.auth.accounts import User
from wattherd.web.context import host
from wattherd.web.job_access import as_seen_by, owns
from wattherd.web.job_tiers import require_tier
from wattherd_scheduler.api.jobs import JobView, QueueFilter, QueueRow, SignalTarget, State
from wattherd_scheduler.api.tiers import Tier

blueprint = flask.Blueprint("api_queue", __name__)
_PUBLIC_OPTIONS = {"account", "partition", "qos", "memory_mb", "time_limit", "begin", "at_once", "ntasks", "resources"}
Ids = Annotated[tuple[Id, ...], Field(max_length=MAX_PER_REQUEST)]
Words = Annotated[tuple[str, ...], Field(max_length=1000)]


class JobChanges(RequestModel):
    """New values for a job's options. Those that are left out stay as they are."""

    hold: bool = Field(False, description="While it is true, no task starts. Those that run go on.")
    name: str = ""
    account: str = ""
    priority: int = 0
    tier: Tier = "normal"
    cores: int = 1
    memory_mb: int = 0
    time_limit: float | None = None
    at_once: int = 0
    begin: float | None = None


class RequeueRequest(RequestModel):
    """The jobs or tasks to run again."""

    ids: Ids = Field(min_length=1)
    running: bool = Field(False, description="Also stop the tasks that run, and start them again.")


class Requeued(NamedTuple):
    """What a requeue has put back in the queue."""

    tasks: dict[str, int]
    """For each job, dependants included, how many of its tasks wait again."""


class SignalRequest(RequestModel):
    """A signal, and which processes of the job are to get it."""

    signal: str = Field(description='Its name, such as "USR1".')
    target: SignalTarget = "all"


class QueueRequest(RequestModel):
    """Which tasks to list. A filter that is empty lets all pass."""

    ids: Ids = ()
    owners: Words = ()
    mine: bool = Field(False, description="Adds you to `owners`.")
    names: Words = ()
    states: tuple[State, ...] = ()
    ended_after: float | None = Field(None, description="Ended tasks are listed only if they ended after this time.")
    waiting: Literal["together", "apart"] = Field("together", description="How an array's waiting tasks are listed.")


class QueueReply(NamedTuple):
    """The tasks that were asked for."""

    user: str
    """Who you are to the host."""
    rows: list[QueueRow]


class NodeCapacity(NamedTuple):
    """What one node offers to jobs."""

    name: str
    cores: int
    memory_mb: int
    """It is 0 unless the site file gives it."""
    resources: dict[str, int]


class CapacityReply(NamedTuple):
    """What the nodes offer, and which engine runs the jobs."""

    nodes: list[NodeCapacity]
    engine: str


@api(blueprint, "POST /api/jobs/<id>/update", "user")
def update(id: str, body: JobChanges) -> JobView:
    """Hold a job, release it, or change its options."""
    require_owner(id)
    require_tier(current_user(), body.tier)
    changes: dict[str, Any] = {name: getattr(body, name) for name in body.model_fields_set}
    job = host().jobs.update(id, changes)
    if job.owner != current_user().name:
        host().audit(current_user().name, f"Changed {', '.join(sorted(changes))} of job {id} of {job.owner}.")
    return job


@api(blueprint, "POST /api/jobs/requeue", "user")
def requeue(body: RequeueRequest) -> Requeued:
    """Run the failed tasks of these jobs again, and what was cancelled because they had failed."""
    owners = {require_owner(id) for id in body.ids}
    tasks = host().jobs.requeue(body.ids, body.running)
    if tasks and (others := sorted(owners - {current_user().name})):
        host().audit(current_user().name, f"Requeued job {', '.join(body.ids[:20])} of {', '.join(others)}.")
    return Requeued(dict(tasks))


@api(blueprint, "POST /api/jobs/<id>/signal", "user")
def signal(id: str, body: SignalRequest) -> JobView:
    """Send a signal to a running job or task."""
    owner = require_owner(id)
    host().jobs.signal(id, body.signal, body.target)
    if owner != current_user().name:
        host().audit(current_user().name, f"Sent SIG{body.signal} to job {id} of {owner}.")
    return host().jobs.get(id)


@api(blueprint, "POST /api/jobs/queue", "viewer")
def queue(body: QueueRequest) -> QueueReply:
    """List tasks with their jobs' options, oldest job first. It changes nothing; it is a POST since ids may be many."""
    user = current_user()
    owners = (*body.owners, user.name) if body.mine else body.owners
    wanted = QueueFilter(body.ids, owners, body.names, body.states, body.ended_after, body.waiting == "apart")
    rows = [_redacted(row, user) for row in host().jobs.listing(wanted)]
    if body.names:  # a name that is hidden from the user must not be found by guessing it
        rows = [row for row in rows if row.task.name in body.names]
    if body.mine:
        rows = [row for row in rows if owns(user, row.task) or row.task.owner in body.owners]
    return QueueReply(user.name, rows)


@api(blueprint, "GET /api/capacity", "viewer")
def capacity() -> CapacityReply:
    """Return what each node offers to jobs."""
    return CapacityReply(
        [
            NodeCapacity(name, group.cores, round((group.memory_gb or 0) * 1024), group.all_resources)
            for group in host().site.groups
            for name in group.names
        ],
        host().site.settings.engine,
    )


def _redacted(row: QueueRow, user: User) -> QueueRow:
    if owns(user, row.task) or user.may("manager"):
        return row
    options = {name: value for name, value in row.options.items() if name in _PUBLIC_OPTIONS}
    return row._replace(task=as_seen_by(user, row.task), options=options)
