"""One's own password and tokens and, for a manager, everyone's accounts."""

from collections.abc import Callable

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.web.api import people
from wattherd.web.api.routing import validate
from wattherd.web.auth.access import needs, user
from wattherd.web.auth.accounts import ROLES
from wattherd.web.auth.sign_in import new_password, start_session, verify
from wattherd.web.context import host, services
from wattherd.web.pages.forms import act, typed

blueprint = flask.Blueprint("people", __name__)


@blueprint.get("/account")
@needs("viewer")
def page(fault: str = "", secret: object = None) -> str:
    users = people.users() if user().may("manager") else []
    return flask.render_template(
        "people.html", users=users, tokens=people.tokens(), roles=ROLES, fault=fault, secret=secret
    )


def _reveal(make: Callable[[], object]) -> str:
    """A secret goes into this one reply, and never into an address or a cookie."""
    try:
        return page(secret=make())
    except UserError as error:
        return page(str(error))


@blueprint.post("/account/password")
@needs("viewer")
def password() -> str | Response:
    if flask.g.get("by_token"):
        flask.abort(403, "A token cannot set a password; sign in to do that.")
    if user().has_password and not verify(user().name, flask.request.form.get("current", "")):
        return page("That is not your present password.")
    try:
        services().accounts.set_password(user().name, new_password())
    except UserError as error:
        return page(str(error))
    host().audit(user().name, "chose a password")
    flask.flash(f"Saved. From now on, sign in as {user().name} with that password.", "good")
    return start_session(user().name, "/account")


@blueprint.post("/account/tokens")
@needs("viewer")
def add_token() -> str:
    return _reveal(lambda: people.add_token(people.NewToken(label=typed("label"))))


@blueprint.post("/account/tokens/<int:number>/revoke")
@needs("viewer")
def revoke_token(number: int) -> Response:
    return act(lambda: people.revoke_token(number), "The token no longer works.", "/account")


@blueprint.post("/users")
@needs("manager")
def add_user() -> str:
    fields = {"name": typed("name"), "role": typed("role")}
    return _reveal(lambda: people.add_user(validate(people.NewUser, fields)))


@blueprint.post("/users/<name>/reset")
@needs("manager")
def reset_password(name: str) -> str:
    return _reveal(lambda: people.reset_password(name))


@blueprint.post("/users/<name>/role")
@needs("manager")
def change_role(name: str) -> Response:
    wanted = validate(people.NewRole, {"role": typed("role")})
    return act(lambda: people.change_role(name, wanted), f"Saved: {name} is now a {wanted.role}.", "/account")


@blueprint.post("/users/<name>/remove")
@needs("manager")
def remove_user(name: str) -> Response:
    return act(lambda: people.remove_user(name), f"Removed {name}.", "/account")
