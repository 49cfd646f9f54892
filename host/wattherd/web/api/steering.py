"""The routes that steer accepted jobs."""

from typing import Any, NamedTuple

import flask
from pydantic import Field

from wattherd.web.api.job_bodies import Ids
from wattherd.web.api.jobs import require_owner
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host
from wattherd.web.job_tiers import require_tier
from wattherd_scheduler.api.jobs import JobView, SignalTarget
from wattherd_scheduler.api.tiers import NORMAL_TIER, Tier

blueprint = flask.Blueprint("api_steering", __name__)


class JobChanges(RequestModel):
    """New values for a job's options. Those that are left out stay as they are."""

    hold: bool = Field(False, description="While it is true, no task starts. Those that run go on.")
    name: str = ""
    account: str = ""
    priority: int = 0
    tier: Tier = NORMAL_TIER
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
