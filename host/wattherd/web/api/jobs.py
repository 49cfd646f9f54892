"""The job API. Everyone sees that a job exists; its command, output and fate are its owner's, and a manager's."""

import base64
import contextlib
import dataclasses
import functools
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import flask
from flask import abort
from pydantic import Field

from wattherd.jobs.names import public_name
from wattherd.rpc.control_client import ControlClient
from wattherd.web.api.job_bodies import (
    CancelRequest,
    JobsQuery,
    LogQuery,
    NewCalls,
    NewJob,
    ResultsRequest,
    SharedOptions,
    TasksQuery,
    WaitQuery,
)
from wattherd.web.api.routing import FILE_SCHEMA, RawBody, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host
from wattherd.web.job_access import as_seen_by, owns
from wattherd.web.job_search import FoundJobs, JobFilter, find_jobs
from wattherd.web.job_tiers import require_tier
from wattherd_scheduler.api.jobs import JobError, JobRequest, JobView, NoSuchJob, Result, State, Unavailable, is_id

blueprint = flask.Blueprint("api_jobs", __name__)
BYTES = "application/octet-stream"
FILE_BODY = RawBody(BYTES, FILE_SCHEMA)
MAX_JOB_BYTES = 400_000_000
MAX_FILE_BYTES = 1_000_000_000
MAX_WAIT_SECONDS = 20.0
_long_poll_slots = threading.BoundedSemaphore(16)
"""Long polls may take a quarter of the threads. The rest stay free for the page, however many people wait for jobs."""


class AcceptedJob(NamedTuple):
    id: str


class AcceptedCalls(NamedTuple):
    ids: list[str]


class UploadedFile(NamedTuple):
    key: str


class JobListReply(NamedTuple):
    jobs: list[JobView]


class JobSearch(JobsQuery):
    search: str = Field("", max_length=200, description="Words that must all be in the id, name, owner or command.")
    with_failures: bool = Field(False, description="Only jobs that have failed, or have a task that has.")


class JobLog(NamedTuple):
    text: str
    base64: str
    """The same bytes exactly, for output that is not UTF-8 or is cut within a letter."""
    next_offset: int
    ended: bool


class TaskResult(NamedTuple):
    """A `Result` in JSON."""

    id: str
    job: str
    number: int | None
    state: State
    exit_code: int
    why: str
    value: str | None
    """A pickle in base64. Empty if no function answered; null if it is large and must be fetched."""


class TaskResults(NamedTuple):
    results: list[TaskResult]


@api(blueprint, "POST /api/jobs", "user", status=201, max_bytes=MAX_JOB_BYTES)
def submit(body: NewJob) -> AcceptedJob:
    """Submit a command. It is on disk when this answers."""
    _check_mail(body)
    if body.terminal and host().site.settings.engine == "slurm":
        raise JobError("Slurm opens this site's terminals; use its own srun --pty, as wattherd shell does")
    return AcceptedJob(_submit([body.request(current_user().name)])[0])


@api(blueprint, "POST /api/jobs/calls", "user", status=201, max_bytes=MAX_JOB_BYTES)
def submit_calls(body: NewCalls) -> AcceptedCalls:
    """Submit pickled Python functions, one job each: all or none."""
    _check_mail(body)
    return AcceptedCalls(_submit(body.requests(current_user().name)))


@api(blueprint, "POST /api/jobs/files", "user", status=201, max_bytes=MAX_FILE_BYTES, raw_body=FILE_BODY)
def put_file() -> UploadedFile:
    """Keep the request's body as an input file for a job that you are about to submit."""
    try:
        with tempfile.NamedTemporaryFile(dir=host().data, prefix=".upload-") as spool:
            shutil.copyfileobj(flask.request.stream, spool)
            spool.flush()
            return UploadedFile(host().jobs.put_file(current_user().name, Path(spool.name).absolute()))
    except OSError as error:
        raise Unavailable(f"the host cannot keep the file ({error.strerror}); free some of its disk") from None


@api(blueprint, "GET /api/jobs", "viewer")
def list_jobs(query: JobSearch) -> FoundJobs:
    """Jobs, newest first. For the next page, pass the last id as `before`."""
    wanted = JobFilter(query.owner, query.state, query.mine, query.with_failures, query.search.split())
    return find_jobs(host().jobs, current_user(), wanted, query.before, query.limit)


@api(blueprint, "GET /api/jobs/<id>", "viewer")
def get_job(id: str, query: WaitQuery) -> JobView:
    """One job, or one task of an array. With `wait`, answers when it ends."""
    with long_poll(query.wait) as seconds:
        return _redacted(host().jobs.wait(_checked(id), seconds) if seconds else host().jobs.get(_checked(id)))


@api(blueprint, "GET /api/jobs/<id>/tasks", "viewer")
def list_tasks(id: str, query: TasksQuery) -> JobListReply:
    """Return a job's tasks by number. For the next page, pass the last id as `after`."""
    return JobListReply(
        [_redacted(task) for task in host().jobs.tasks(_checked(id), query.state, query.after, query.limit)]
    )


@api(blueprint, "GET /api/jobs/<id>/log", "user")
def get_log(id: str, query: LogQuery) -> JobLog:
    """Return a task's output from `offset`, at most 1 MB of it. With `wait`, answers when there is some."""
    require_owner(id)
    with long_poll(query.wait) as seconds:
        data, ended = host().jobs.log(id, query.offset, seconds)
    return JobLog(data.decode(errors="replace"), _base64(data), query.offset + len(data), ended)


@api(blueprint, "GET /api/jobs/<id>/outputs", "user", media="application/x-tar")
def get_outputs(id: str) -> flask.Response:
    """Return a tar file of what an ended task was asked to bring back."""
    require_owner(id)
    path = host().jobs.outputs(id).absolute()
    return flask.send_file(path, "application/x-tar", as_attachment=True, download_name=f"wattherd-{id}.tar")


@api(blueprint, "GET /api/jobs/<id>/result", "user", media=BYTES)
def get_result(id: str) -> flask.Response:
    """Return the pickle that your function gave. Opening a pickle runs code, so not even a manager gets another's."""
    require_owner(id, or_manager=False)
    return flask.Response(host().jobs.result(id), mimetype=BYTES)


@api(blueprint, "POST /api/jobs/results", "user")
def collect(body: ResultsRequest) -> TaskResults:
    """Return how the tasks of your jobs ended, in that order, past those that you have."""
    for id in body.seen:
        require_owner(id, or_manager=False)
    with long_poll(body.wait) as seconds:
        results = host().jobs.collect(body.seen, seconds)
    return TaskResults([_encoded(result) for result in results])


@api(blueprint, "POST /api/jobs/<id>/cancel", "user")
def cancel(id: str) -> JobView:
    """End a job or one task. One that has ended stays as it is."""
    require_owner(id)
    job = host().jobs.cancel(id, current_user().name)
    if not owns(current_user(), job) and job.state == "cancelled":
        host().audit(current_user().name, f"Cancelled job {id} of {job.owner}.")
    return job


@api(blueprint, "POST /api/jobs/cancel", "user")
def cancel_many(body: CancelRequest) -> JobListReply:
    """End several jobs or tasks. If one is not yours to end, none is ended."""
    for id in body.ids:
        require_owner(id)
    return JobListReply([cancel(id) for id in body.ids])


def _submit(requests: list[JobRequest]) -> list[str]:
    """Submit under names that anyone may see, and under keys that no earlier user of the name can have used."""
    since = current_user().since
    for tier in {request.tier for request in requests}:
        require_tier(current_user(), tier)
    for place, request in enumerate(requests):
        name, key = public_name(request.name, request.command), request.key
        if name != request.name or (key and since):
            requests[place] = dataclasses.replace(request, name=name, key=f"{key}@{since}" if key and since else key)
    return host().jobs.submit(requests)


def _check_mail(body: SharedOptions) -> None:
    """Refuse a job that asks for mail which would never come. Slurm sends its own."""
    site = host().site
    if body.mail_types and site.settings.engine != "slurm":
        if not site.alerts.smtp_host:
            cure = "give --mail-type=NONE, or ask a manager to set smtp_host under [alerts]"
            raise JobError(f"the job asks for mail, and this site has no mail server; {cure}")
        if "@" not in body.mail_user:
            raise JobError("the job asks for mail, and names no address; add --mail-user=ada@example.org")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _encoded(result: Result) -> TaskResult:
    value = None if result.value is None else _base64(result.value)
    return TaskResult(result.id, result.job, result.number, result.state, result.exit_code, result.why, value)


def _checked(id: str) -> str:
    if not is_id(id):
        raise NoSuchJob(f"{id[:40]!r} is not a job's id; one looks like 12, or 12_3 for a task of an array")
    return id


def _redacted(job: JobView) -> JobView:
    return as_seen_by(current_user(), job)


@functools.lru_cache(maxsize=4096)
def _ownership(of: ControlClient, job: str, _minute: int) -> JobView:
    """Return a job for its owner and age. Slurm can give an id out again, so it is cached for a minute at most."""
    return of.jobs.get(job)._replace(command=(), notes=())


def require_owner(id: str, or_manager: bool = True) -> str:
    """Return the job's owner, or refuse a caller who may not act for them."""
    user, job = current_user(), _ownership(host(), _checked(id).partition("_")[0], int(time.monotonic() // 60))
    if not owns(user, job) and not (or_manager and user.may("manager")):
        owner = f"an earlier user called {job.owner}" if job.owner == user.name else job.owner
        abort(403, f"Job {id} belongs to {owner}. Only its owner{' or a manager' if or_manager else ''} can do that.")
    return job.owner


@contextlib.contextmanager
def long_poll(seconds: float, slots: threading.BoundedSemaphore = _long_poll_slots) -> Iterator[float]:
    """Yield how long this request may wait, which is not at all when too many others are waiting."""
    admitted = seconds > 0 and slots.acquire(blocking=False)
    try:
        yield min(seconds, MAX_WAIT_SECONDS) if admitted else 0.0
    finally:
        if admitted:
            slots.release()
