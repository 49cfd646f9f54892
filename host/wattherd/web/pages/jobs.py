"""The Jobs pages, which show the queue and one job with its output, and submit and cancel jobs."""

import base64
import re
from collections.abc import Iterator

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.web.api import jobs as api_jobs
from wattherd.web.api import steering
from wattherd.web.api.job_bodies import LogQuery, NewJob, TasksQuery, WaitQuery
from wattherd.web.api.routing import validate
from wattherd.web.auth.access import current_user, requires_role
from wattherd.web.job_access import may_manage
from wattherd.web.job_tiers import TIER_TITLES, tiers_open_to
from wattherd.web.layout import form_field, run_action
from wattherd_scheduler.api.jobs import ENDED, UNFINISHED, JobError, JobView

blueprint = flask.Blueprint("jobs", __name__)
ROWS = 50
FAILED_ROWS = 5
TAIL_BYTES = 50_000
FULL_PIECE_BYTES = 1_000_000
"""A piece of a log that is shorter than this is its last."""
COLOUR_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@blueprint.context_processor
def _tiers() -> dict[str, object]:
    return {"tier_titles": TIER_TITLES, "open_tiers": lambda: tiers_open_to(current_user())}


def _paging_fields(*names: str) -> dict[str, object]:
    return {"limit": ROWS + 1, **{name: flask.request.args[name] for name in names if flask.request.args.get(name)}}


def _read_log(id: str, offset: int) -> bytes:
    return base64.b64decode(api_jobs.get_log(id, LogQuery(offset=offset)).base64)


def _log_tail(id: str) -> tuple[str, bool]:
    """Return the log's end as a terminal would leave it, and whether more comes before. Bisection finds the end."""
    low, piece, high = 0, _read_log(id, 0), None
    while len(piece) >= FULL_PIECE_BYTES and (high is None or high > low + len(piece)):
        probe = 2 * low + len(piece) if high is None else (low + high) // 2
        if found := _read_log(id, probe):
            low, piece = probe, found
        else:
            high = probe
    start = max(0, low + len(piece) - TAIL_BYTES)
    text = (piece[start - low :] if start >= low else _read_log(id, start)[:TAIL_BYTES]).decode(errors="replace")
    lines = COLOUR_CODES.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines), start > 0


def _may_manage(job: JobView) -> bool:
    return may_manage(current_user(), job)


@blueprint.get("/jobs")
@requires_role("viewer")
def page(form_error: str = "") -> str:
    fields = _paging_fields("state", "mine", "before", "search")
    if fields.get("state") == "failed":  # an array that still runs may have failed tasks
        fields |= {"state": "", "with_failures": True}
    found = api_jobs.list_jobs(validate(api_jobs.JobSearch, fields))
    return flask.render_template("jobs.html", found=found, rows=ROWS, may_manage=_may_manage, form_error=form_error)


@blueprint.post("/jobs")
@requires_role("user")
def submit() -> str | Response:
    script = form_field("command").replace("\r\n", "\n")
    fields = {key: form_field(key) for key in ("name", "cores", "folder", "account", "tier", "key") if form_field(key)}
    try:
        if not script:
            raise UserError("Give a command to run.")
        accepted = api_jobs.submit(validate(NewJob, {**fields, "command": ("/bin/sh", "-c", script)}))
    except (UserError, JobError) as error:
        return page(str(error))
    flask.flash(f"Job {accepted.id} is in the queue.", "good")
    return flask.redirect(flask.url_for(".job", id=accepted.id), 303)


@blueprint.get("/jobs/<id>")
@requires_role("viewer")
def job(id: str) -> str:
    found = api_jobs.get_job(id, WaitQuery())
    wanted = validate(TasksQuery, _paging_fields("after", "state"))
    tasks = api_jobs.list_tasks(id, wanted).jobs if found.tasks else []
    log, cut = _log_tail(id) if _may_manage(found) and not found.tasks else ("", False)
    return flask.render_template(
        "job.html",
        job=found,
        tasks=tasks,
        failed=_first_failed_tasks(found) if not wanted.state else [],
        states=(*UNFINISHED, *ENDED),
        rows=ROWS,
        may_manage=_may_manage,
        log=log,
        cut=cut,
    )


def _first_failed_tasks(array: JobView) -> list[JobView]:
    if not (array.tasks or {}).get("failed"):
        return []
    return api_jobs.list_tasks(array.id, TasksQuery(state=("failed",), limit=FAILED_ROWS)).jobs


@blueprint.get("/jobs/<id>/files.tar")
@requires_role("user")
def files(id: str) -> Response:
    return api_jobs.get_outputs(id)


@blueprint.get("/jobs/<id>/log.txt")
@requires_role("user")
def whole_log(id: str) -> Response:
    def pieces(piece: bytes) -> Iterator[bytes]:
        offset = 0
        while piece:
            yield piece
            offset += len(piece)
            piece = _read_log(id, offset)

    content = flask.stream_with_context(pieces(_read_log(id, 0)))
    headers = {"Content-Disposition": f'attachment; filename="wattherd-{id}.log"'}
    return flask.Response(content, mimetype="text/plain", headers=headers)


@blueprint.post("/jobs/<id>/tier")
@requires_role("user")
def change_tier(id: str) -> Response:
    changes = validate(steering.JobChanges, {"tier": form_field("tier")})
    done = f"The tier of job {id} is now {TIER_TITLES[changes.tier].lower()}."
    return run_action(lambda: steering.update(id, changes), done, flask.url_for(".job", id=id))


@blueprint.post("/jobs/<id>/cancel")
@requires_role("user")
def cancel(id: str) -> Response:
    return run_action(lambda: api_jobs.cancel(id), f"Job {id} has ended.", flask.url_for(".job", id=id))
