"""The Account page, with one's own password and tokens and, for a manager, everyone's accounts."""

import secrets
import time
from collections.abc import Callable
from typing import NamedTuple

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.web.api import people
from wattherd.web.api.routing import validate
from wattherd.web.auth.access import csrf_token, current_user, requires_role
from wattherd.web.auth.accounts import ROLES
from wattherd.web.auth.sign_in import new_password, start_session, verify_password
from wattherd.web.context import host, services
from wattherd.web.layout import form_field, run_action

blueprint = flask.Blueprint("people", __name__)
SHOWN_SECONDS = 300.0


class _NewSecret(NamedTuple):
    """A token or an invitation. It stays in memory, so that it never goes into an address or a cookie."""

    session: str
    ends: float
    value: object


_new_secrets: dict[str, _NewSecret] = {}


@blueprint.get("/account")
@requires_role("viewer")
def page(form_error: str = "") -> str:
    users = people.users() if current_user().may("manager") else []
    secret = _new_secrets.get(flask.request.args.get("show", ""))
    is_mine = secret and secret.session == csrf_token() and secret.ends > time.monotonic()
    return flask.render_template(
        "people.html",
        users=users,
        tokens=people.tokens(),
        roles=ROLES,
        form_error=form_error,
        secret=secret.value if secret and is_mine else None,
    )


def _show_secret(make: Callable[[], object]) -> str | Response:
    """Make a secret, and go to a page that shows it. Reloading that page makes no other."""
    try:
        value = make()
    except UserError as error:
        return page(str(error))
    for key, secret in list(_new_secrets.items()):
        if secret.ends < time.monotonic():
            _new_secrets.pop(key, None)
    _new_secrets[key := secrets.token_hex(8)] = _NewSecret(csrf_token(), time.monotonic() + SHOWN_SECONDS, value)
    return flask.redirect(flask.url_for(".page", show=key), 303)


@blueprint.post("/account/password")
@requires_role("viewer")
def password() -> str | Response:
    if flask.g.get("by_token"):
        flask.abort(403, "A token cannot set a password; sign in to do that.")
    if current_user().has_password and not verify_password(current_user().name, flask.request.form.get("current", "")):
        return page("That is not your present password.")
    try:
        services().accounts.set_password(current_user().name, new_password())
    except UserError as error:
        return page(str(error))
    host().audit(current_user().name, "chose a password")
    flask.flash(f"Saved. From now on, sign in as {current_user().name} with that password.", "good")
    return start_session(current_user().name, "/account")


@blueprint.post("/account/tokens")
@requires_role("viewer")
def add_token() -> str | Response:
    return _show_secret(lambda: people.add_token(people.NewToken(label=form_field("label"))))


@blueprint.post("/account/tokens/<int:number>/revoke")
@requires_role("viewer")
def revoke_token(number: int) -> Response:
    return run_action(lambda: people.revoke_token(number), "The token no longer works.", "/account")


@blueprint.post("/users")
@requires_role("manager")
def add_user() -> str | Response:
    fields = {"name": form_field("name"), "role": form_field("role")}
    return _show_secret(lambda: people.add_user(validate(people.NewUser, fields)))


@blueprint.post("/users/<name>/reset")
@requires_role("manager")
def reset_password(name: str) -> str | Response:
    return _show_secret(lambda: people.reset_password(name))


@blueprint.post("/users/<name>/role")
@requires_role("manager")
def change_role(name: str) -> Response:
    wanted = validate(people.NewRole, {"role": form_field("role")})
    return run_action(lambda: people.change_role(name, wanted), f"Saved: {name} is now a {wanted.role}.", "/account")


@blueprint.post("/users/<name>/tier")
@requires_role("manager")
def change_tier(name: str) -> Response:
    wanted = validate(people.HighestTier, {"tier": form_field("tier")})
    done = f"Saved: the highest tier of {name} is now {wanted.tier.replace('-', ' ')}."
    return run_action(lambda: people.change_tier(name, wanted), done, "/account")


@blueprint.post("/users/<name>/remove")
@requires_role("manager")
def remove_user(name: str) -> Response:
    return run_action(lambda: people.remove_user(name), f"Removed {name}.", "/account")
