"""The Flask application: its routes, its security headers and its error pages."""

import logging
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import flask
from werkzeug import Response
from werkzeug.exceptions import HTTPException, NotFound

from wattherd.alerts import Notifier
from wattherd.errors import UserError
from wattherd.rpc.channel import ControlUnavailable
from wattherd.rpc.control_client import ControlClient
from wattherd.store.records import HistoryError
from wattherd.web import layout, pages, previews, simulated_reports
from wattherd.web.api import (
    boards,
    history,
    jobs,
    overrides,
    people,
    queue,
    reports,
    rules,
    status,
    steering,
    terminal,
    usage,
)
from wattherd.web.auth import access, sign_in
from wattherd.web.auth.accounts import Accounts, LoginLimiter
from wattherd.web.background import BackgroundRunner
from wattherd.web.context import Services
from wattherd.web.form_memory import FormMemory
from wattherd.web.idempotency import RepeatGuard
from wattherd.web.rules import RuleEditor, RulesConflictError
from wattherd_scheduler.api.jobs import JobError, NoSuchJob, Unavailable

API_MODULES = (jobs, steering, queue, terminal, status, overrides, rules, history, reports, usage, people, boards)
ERROR_STATUSES = {RulesConflictError: 409, NoSuchJob: 404, ControlUnavailable: 503, HistoryError: 503, Unavailable: 503}
MAX_REQUEST_BYTES = 1_000_000
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' '{layout.STYLE_HASH}'; img-src 'self' data:;"
        " connect-src 'self'; font-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_app(host: ControlClient, data: Path, listen: str = "", notifier: Notifier | None = None) -> flask.Flask:
    """Return the application with its pages and API, and write the token for local commands to the data folder."""
    app = flask.Flask(__name__)
    app.config.update(
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
        SECRET_KEY=secrets.token_bytes(32),
        SESSION_COOKIE_NAME="wattherd_notice",
        SESSION_COOKIE_SAMESITE="Lax",
    )
    accounts = Accounts(data)
    accounts.ensure_host_token()
    forms = FormMemory(accounts.database)
    app.extensions["wattherd"] = Services(
        host,
        accounts,
        forms,
        RuleEditor(host, data),
        notifier or Notifier(host, data),
        urlsplit(f"//{listen}").hostname,
        LoginLimiter(),
        BackgroundRunner(previews.RUN_KIND),
        BackgroundRunner(simulated_reports.RUN_KIND),
    )
    app.view_functions["static"] = access.requires_role("viewer")(app.view_functions["static"])
    repeats = RepeatGuard(forms)
    for hook in (repeats.before_access, access.check_request, repeats.after_access):
        app.before_request(hook)
    app.after_request(_add_headers)
    app.after_request(repeats.remember)
    app.teardown_request(repeats.release)
    app.register_error_handler(Exception, _error_response)
    layout.install(app)
    for module in (sign_in, *API_MODULES, *pages.MODULES):
        app.register_blueprint(module.blueprint)
    return app


def _add_headers(response: Response) -> Response:
    response.headers.update(SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_response(error: Exception) -> Response:
    status, text = _status_and_text(error)
    if access.wants_json():
        response = flask.jsonify(error=text)
    else:
        response = flask.make_response(flask.render_template("error.html", status=status, text=text))
    response.status_code = status
    if isinstance(error, HTTPException):
        response.headers.update([header for header in error.get_headers() if header[0] != "Content-Type"])
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _status_and_text(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the sentence for an error. An unexpected one is logged."""
    if isinstance(error, UserError | JobError):
        return next((status for kind, status in ERROR_STATUSES.items() if isinstance(error, kind)), 400), str(error)
    if not isinstance(error, HTTPException):
        logging.getLogger(__name__).error("%s failed", flask.request.endpoint, exc_info=error)
        return 500, "The page failed; control is not affected. The host's log has the cause."
    if error.code == 413:
        return 413, f"The request is larger than {flask.request.max_content_length:,} bytes, which is the limit."
    if isinstance(error, NotFound) and "description" not in vars(error):  # no view gave a cause
        return 404, "There is nothing at this address."
    return error.code or 500, str(error.description)
