"""Signing in and out: the only pages that a stranger sees."""

import re
import secrets
import time

import flask
from flask import abort, g, request
from werkzeug import Response

from wattherd.common.formatting import duration
from wattherd.errors import UserError
from wattherd.web.auth.access import SESSION_COOKIE, STRANGER_COOKIE, requires_role, set_cookie
from wattherd.web.auth.accounts import LIFE, MAX_PASSWORD
from wattherd.web.context import host, services

blueprint = flask.Blueprint("sign_in", __name__)
USED_UP = "This link has been used, or is too old. Ask a manager for a new one, or run wattherd user link on the host."


def start_session(name: str, then: str = "/") -> Response:
    """Sign the browser in and send it on, to a page of this site only."""
    accounts = services().accounts
    accounts.use_up(request.cookies.get(SESSION_COOKIE, ""), "session")
    response = flask.redirect(then if re.fullmatch(r"/(\w[\w/?=&%.:+-]*)?", then, re.ASCII) else "/", 303)
    set_cookie(response, SESSION_COOKIE, accounts.issue(name, "session"), LIFE["session"])
    return response


def verify(name: str, password: str) -> bool:
    """Check a password, unless there have been too many wrong ones."""
    address, throttle = request.remote_addr or "", services().throttle
    if wait := throttle.attempt(time.monotonic(), address, name):
        abort(429, f"Too many wrong passwords. Try again in {duration(round(wait) + 1)}.", retry_after=int(wait) + 1)
    right = services().accounts.check_password(name, password[: MAX_PASSWORD + 1])
    if right:
        throttle.succeeded(address, name)
    return right


def new_password() -> str:
    if request.form.get("password") != request.form.get("again"):
        raise UserError("The two passwords differ; type the same one twice.")
    return request.form.get("password", "")


def _page(status: int = 200, **values: object) -> Response:
    fresh = not g.get("secret")
    if fresh:
        g.secret = secrets.token_urlsafe(32)
    response = flask.make_response(flask.render_template("sign_in.html", **values), status)
    if fresh:
        set_cookie(response, STRANGER_COOKIE, g.secret)
    return response


@blueprint.route("/sign-in", methods=["GET", "POST"])
@requires_role("anyone")
def form() -> Response:
    if request.method != "POST":
        return _page()
    name = request.form.get("name", "").strip().lower()[:40]
    if not verify(name, request.form.get("password", "")):
        return _page(401, error="That name and password don't match. A manager can reset your password.")
    return start_session(name, request.args.get("next", "/"))


@blueprint.get("/sign-in/<secret>")
@requires_role("anyone")
def link(secret: str) -> Response:
    if request.method == "HEAD":
        return flask.redirect("/sign-in", 303)
    user = services().accounts.use_up(secret, "link")
    if user is None:
        return flask.redirect("/", 303) if g.user else _page(401, error=USED_UP)
    return start_session(user.name)


@blueprint.route("/welcome/<secret>", methods=["GET", "POST"])
@requires_role("anyone")
def welcome(secret: str) -> Response:
    accounts = services().accounts
    invited = accounts.holder(secret, "invitation")
    if invited is None:
        return _page(401, error=USED_UP)
    if request.method != "POST":
        return _page(invited=invited)
    try:
        accounts.set_password(invited.name, new_password())
    except UserError as error:
        return _page(400, invited=invited, error=str(error))
    host().audit(invited.name, "chose a password")
    return start_session(invited.name)


@blueprint.post("/sign-out")
@requires_role("viewer")
def sign_out() -> Response:
    services().accounts.use_up(request.cookies.get(SESSION_COOKIE, ""), "session")
    response = flask.redirect("/sign-in", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response
