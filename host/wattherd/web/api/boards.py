"""The routes that the `wattherd board` commands use."""

from typing import NamedTuple

import flask
from pydantic import Field

from wattherd.boards.admin import BoardSetup, IssuedKey, LocalAdmin, find_board
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host

blueprint = flask.Blueprint("api_boards", __name__)


class KeyRequest(RequestModel):
    chip: str = Field(pattern="^[0-9a-z]{1,64}$", description="The id of the board's chip.")
    replace: bool = Field(default=False, description="Whether to revoke the key of another chip that has this name.")


class BoardLogLine(NamedTuple):
    time: float
    text: str


def _admin_of(board: str) -> LocalAdmin:
    """Return the boards' admin, or answer 404 if the site has no such board."""
    try:
        find_board(host().site, board)
    except UserError as error:
        flask.abort(404, str(error))
    return LocalAdmin(host().site, host().data)


@api(blueprint, "GET /api/boards/<name>", "viewer")
def board_health(name: str) -> BoardHealth:
    """Return one board's last contact, meters, nodes and counts of refused messages."""
    _admin_of(name)
    return next(board for board in host().snapshot().boards if board.name == name)


@api(blueprint, "GET /api/boards/<name>/setup", "viewer")
def board_setup(name: str) -> BoardSetup:
    """Return a board's configuration and first table, without its key."""
    return _admin_of(name).setup(name)


@api(blueprint, "GET /api/boards/<name>/log", "viewer")
def board_log(name: str) -> list[BoardLogLine]:
    """List what a board has logged, oldest first."""
    return [BoardLogLine(*line) for line in _admin_of(name).log(name)]


@api(blueprint, "POST /api/boards/<name>/key", "manager")
def issue_key(name: str, body: KeyRequest) -> IssuedKey:
    """Issue the key to flash on a chip. The same chip gets the same key again."""
    issued = _admin_of(name).issue(name, body.chip, body.replace)
    revoked = ", and revoked the key before it" if issued["revoked"] else ""
    host().audit(current_user().name, f"took the key of board {name} for chip {body.chip}{revoked}")
    if revoked:
        host().reload()
    return issued


@api(blueprint, "DELETE /api/boards/<name>/key", "manager")
def revoke_key(name: str) -> None:
    """Revoke a board's key, and with it those of its nodes."""
    _admin_of(name).revoke(name)
    host().audit(current_user().name, f"revoked the key of board {name}")
    host().reload()
