"""The routes that manage users and tokens."""

from typing import Literal, NamedTuple

import flask
from pydantic import Field

from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user, public_url
from wattherd.web.auth.accounts import Role, Token, User, link_url
from wattherd.web.context import host, services
from wattherd_scheduler.api.tiers import TOP_TIER

blueprint = flask.Blueprint("people_api", __name__)


class NewRole(RequestModel):
    role: Role


class NewUser(NewRole):
    name: str


class HighestTier(RequestModel):
    tier: Literal["slowed-last", "normal"] = Field(description="The highest tier that the user may give a job.")


class NewToken(RequestModel):
    label: str = ""


class Invitation(NamedTuple):
    name: str
    link: str
    """The address at which the user chooses a password. It works once, within 7 days."""


class IssuedToken(NamedTuple):
    token: str


def _invite(name: str) -> Invitation:
    secret = services().accounts.reset_password(name)
    return Invitation(name, link_url(public_url() or flask.request.host_url, secret, "invitation"))


@api(blueprint, "GET /api/me", "viewer")
def me() -> User:
    """Return the user whose credentials these are."""
    return current_user()


@api(blueprint, "GET /api/users", "manager")
def users() -> list[User]:
    """List everyone who can sign in."""
    return services().accounts.users()


@api(blueprint, "POST /api/users", "manager", status=201)
def add_user(body: NewUser) -> Invitation:
    """Add a user."""
    added = services().accounts.add(body.name, body.role)
    host().audit(current_user().name, f"added {added.name} as a {added.role}")
    return _invite(added.name)


@api(blueprint, "PUT /api/users/<name>", "manager")
def change_role(name: str, body: NewRole) -> None:
    """Give a user another role."""
    services().accounts.set_role(name, body.role)
    host().audit(current_user().name, f"made {name} a {body.role}")


@api(blueprint, "PUT /api/users/<name>/tier", "manager")
def change_tier(name: str, body: HighestTier) -> None:
    """Say whether a user may have jobs slowed last. Their jobs keep the tiers that they have."""
    services().accounts.set_top_tier(name, body.tier == TOP_TIER)
    host().audit(current_user().name, f"made {body.tier} the highest tier of {name}")


@api(blueprint, "DELETE /api/users/<name>", "manager")
def remove_user(name: str) -> None:
    """Remove a user, with their sessions and tokens."""
    services().accounts.remove(name)
    host().audit(current_user().name, f"removed the user {name}")


@api(blueprint, "POST /api/users/<name>/reset", "manager")
def reset_password(name: str) -> Invitation:
    """End a user's password, sessions and tokens, and make a link at which they choose a new one."""
    invitation = _invite(name)
    host().audit(current_user().name, f"reset the password of {name}")
    return invitation


@api(blueprint, "GET /api/tokens", "viewer")
def tokens() -> list[Token]:
    """List your tokens or, for a manager, everybody's."""
    return services().accounts.tokens(None if current_user().may("manager") else current_user().name)


@api(blueprint, "POST /api/tokens", "viewer", status=201)
def add_token(body: NewToken) -> IssuedToken:
    """Make a token that acts as you. It is shown only this once."""
    if not any(known.name == current_user().name for known in services().accounts.users()):
        flask.abort(400, "A token belongs to a user; make one with wattherd user token NAME.")
    secret = services().accounts.issue(current_user().name, "token", body.label)
    host().audit(current_user().name, f'made the token "{body.label}"')
    return IssuedToken(secret)


@api(blueprint, "DELETE /api/tokens/<int:number>", "viewer")
def revoke_token(number: int) -> None:
    """End a token of yours or, for a manager, anybody's."""
    ended = services().accounts.revoke(number, None if current_user().may("manager") else current_user().name)
    host().audit(current_user().name, f'revoked {ended.user}\'s token "{ended.label}"')
