"""The checks that every request passes: Host header, credentials, role and CSRF. A route with no role is refused."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import flask
from flask import abort, g, request
from werkzeug import Response
from werkzeug.http import parse_cookie

from wattherd.web.auth.accounts import Accounts, CredentialKind, Role, User
from wattherd.web.context import services

View = TypeVar("View", bound=Callable[..., Any])
SESSION_COOKIE = "wattherd_session"
ANONYMOUS_COOKIE = "wattherd_stranger"
"""This cookie ties the sign-in form to one browser, as the session does for every other form."""


def requires_role(role: Role | Literal["anyone"]) -> Callable[[View], View]:
    """Mark the least role that may use a route. Put it below the route's own decorator."""

    def mark(view: View) -> View:
        vars(view)["role"] = role
        return view

    return mark


def role_of(view: Callable[..., Any]) -> Role | Literal["anyone"] | None:
    return getattr(view, "role", None)


def current_user() -> User:
    """Return the user who sent the request."""
    sender: User = g.user
    return sender


def wants_json() -> bool:
    return request.path.startswith("/api/") or request.path in ("/metrics", "/healthz")


def csrf_token() -> str:
    """Return the token that this browser's forms must carry."""
    return hmac.new(g.get("secret", "").encode(errors="replace"), b"csrf", hashlib.sha256).hexdigest()


def public_url() -> str | None:
    return services().host.site.settings.url


def set_cookie(response: Response, name: str, value: str, seconds: float | None = None) -> None:
    secure = request.is_secure or (public_url() or "").lower().startswith(f"https://{request.host.lower()}")
    response.set_cookie(
        name, value, max_age=int(seconds) if seconds else None, secure=secure, httponly=True, samesite="Lax"
    )


def check_request() -> Response | None:
    """Refuse the request unless it passes every check. A browser that is not signed in is sent to sign in."""
    _check_host_header()
    g.user = _authenticate()
    view = flask.current_app.view_functions.get(request.endpoint or "")
    role = role_of(view) if view else "viewer"
    if role != "anyone":
        if g.user is None:
            return _ask_to_sign_in()
        if role is None or not current_user().may(role):
            abort(
                403,
                f"That needs the role of {role or 'nobody'}, and yours is {g.user.role}. A manager can change it.",
            )
    if view and request.method not in ("GET", "HEAD", "OPTIONS") and not g.get("by_token"):
        _check_csrf()
    return None


def _check_host_header() -> None:
    """Refuse a Host header that is neither an address nor one of our names, as a guard against DNS rebinding."""
    try:
        name = (urlsplit(f"//{request.host}").hostname or "").rstrip(".")
    except ValueError:
        name = ""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        machine = socket.gethostname().lower()
        names = {
            "localhost",
            machine,
            f"{machine}.local",
            services().listen_name,
            urlsplit(public_url() or "").hostname,
        }
        if not name or name not in names:
            cure = 'Use its address, or give the name in the site file, under [site], as url = "https://NAME".'
            abort(400, f"This host does not go by the name {name[:80]!r}. {cure}")


def sender_of(accounts: Accounts, headers: Mapping[str, str]) -> User | None:
    """Return who sent a request. The server asks when it has only the headers, under names in capitals."""
    secret, kind = _credential(headers.get("AUTHORIZATION", ""), parse_cookie(headers.get("COOKIE", "")))
    return accounts.authenticate(secret, kind) if secret else None


def _credential(authorization: str, cookies: Mapping[str, str]) -> tuple[str, CredentialKind]:
    scheme, _, token = authorization.partition(" ")
    return (token.strip(), "token") if scheme.lower() == "bearer" else (cookies.get(SESSION_COOKIE, ""), "session")


def _authenticate() -> User | None:
    """Return the signed-in user, and note in `g` what the CSRF check needs."""
    secret, kind = _credential(request.headers.get("Authorization", ""), request.cookies)
    sender = services().accounts.authenticate(secret, kind) if secret else None
    if kind == "token":
        g.by_token = sender is not None
    else:
        g.secret = secret if sender else request.cookies.get(ANONYMOUS_COOKIE, "")
    return sender


def _ask_to_sign_in() -> Response:
    if wants_json():
        abort(401, "That needs a valid token. Make one on the Account page, and put it in WATTHERD_TOKEN.")
    back = request.full_path.rstrip("?") if request.method == "GET" and request.path != "/" else None
    return flask.redirect(flask.url_for("sign_in.form", next=back), 303)


def _check_csrf() -> None:
    given = request.headers.get("X-CSRF-Token") or request.form.get("csrf", "")
    foreign = request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none")
    if foreign or not g.get("secret") or not hmac.compare_digest(given.encode(errors="replace"), csrf_token().encode()):
        abort(403, "That form is out of date, or came from another site. Go back, reload the page and try again.")
