"""The pages for signing in and out, which are the only ones that an anonymous visitor sees."""

import re
import secrets
import time

import flask
from flask import abort, g, request
from werkzeug import Response

from wattherd.common.formatting import duration
from wattherd.errors import UserError
from wattherd.web.auth.access import ANONYMOUS_COOKIE, SESSION_COOKIE, requires_role, set_cookie
from wattherd.web.auth.accounts import LIFETIMES, MAX_PASSWORD_LENGTH
from wattherd.web.context import host, services

blueprint = flask.Blueprint("sign_in", __name__)
LINK_EXPIRED = (
    "This link has been used, or is too old. Ask a manager for a new one, or run wattherd user link on the host."
)


def start_session(name: str, next_path: str = "/") -> Response:
    """Sign the browser in and send it on, to a page of this site only."""
    accounts = services().accounts
    accounts.consume(request.cookies.get(SESSION_COOKIE, ""), "session")
    response = flask.redirect(next_path if re.fullmatch(r"/(\w[\w/?=&%.:+-]*)?", next_path, re.ASCII) else "/", 303)
    set_cookie(response, SESSION_COOKIE, accounts.issue(name, "session"), LIFETIMES["session"])
    return response


def verify_password(name: str, password: str) -> bool:
    """Check a password, unless there have been too many wrong ones. Guesses at an earlier password don't count."""
    address, limiter = request.remote_addr or "", services().login_limiter
    target = f"{name}/{services().accounts.password_stamp(name)}"
    if wait := limiter.attempt(time.monotonic(), address, target):
        abort(429, f"Too many wrong passwords. Try again in {duration(round(wait) + 1)}.", retry_after=int(wait) + 1)
    right = services().accounts.check_password(name, password[: MAX_PASSWORD_LENGTH + 1])
    if right:
        limiter.succeeded(address, target)
    return right


def new_password() -> str:
    """Return the password that was typed twice into the form."""
    if request.form.get("password") != request.form.get("again"):
        raise UserError("The two passwords differ; type the same one twice.")
    return request.form.get("password", "")


def _page(status: int = 200, **values: object) -> Response:
    """Return the sign-in page, with a cookie for its CSRF token if the browser has none."""
    fresh = not g.get("secret")
    if fresh:
        g.secret = secrets.token_urlsafe(32)
    response = flask.make_response(flask.render_template("sign_in.html", **values), status)
    if fresh:
        set_cookie(response, ANONYMOUS_COOKIE, g.secret)
    return response


@blueprint.route("/sign-in", methods=["GET", "POST"])
@requires_role("anyone")
def form() -> Response:
    if request.method != "POST":
        return _page()
    name = request.form.get("name", "").strip().lower()[:40]
    if not verify_password(name, request.form.get("password", "")):
        return _page(401, error="That name and password don't match. A manager can reset your password.")
    return start_session(name, request.args.get("next", "/"))


@blueprint.get("/sign-in/<secret>")
@requires_role("anyone")
def link(secret: str) -> Response:
    if request.method == "HEAD":
        return flask.redirect("/sign-in", 303)
    user = services().accounts.consume(secret, "link")
    if user is None:
        return flask.redirect("/", 303) if g.user else _page(401, error=LINK_EXPIRED)
    return start_session(user.name)


@blueprint.route("/welcome/<secret>", methods=["GET", "POST"])
@requires_role("anyone")
def welcome(secret: str) -> Response:
    accounts = services().accounts
    invited = accounts.authenticate(secret, "invitation")
    if invited is None:
        return _page(401, error=LINK_EXPIRED)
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
    services().accounts.consume(request.cookies.get(SESSION_COOKIE, ""), "session")
    response = flask.redirect("/sign-in", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response
