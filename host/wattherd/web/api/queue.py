"""The listings of tasks and nodes behind the look-alikes of Slurm's commands."""

from typing import Annotated, Literal, NamedTuple

import flask
from pydantic import Field

from wattherd.web.api.job_bodies import Ids
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.auth.accounts import User
from wattherd.web.context import host
from wattherd.web.job_access import as_seen_by, owns, sees_whole
from wattherd_scheduler.api.jobs import QueueFilter, QueueRow, State

blueprint = flask.Blueprint("api_queue", __name__)
_PUBLIC_OPTIONS = {
    *("node_count", "ntasks", "total_ntasks", "memory_mb", "resources"),
    *("partition", "qos", "time_limit", "begin", "at_once"),
}
"""Others see how much of the cluster a job takes, and when."""
Words = Annotated[tuple[str, ...], Field(max_length=1000)]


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
    if sees_whole(user, row.task):
        return row
    options = {name: value for name, value in row.options.items() if name in _PUBLIC_OPTIONS}
    return row._replace(task=as_seen_by(user, row.task), options=options)
