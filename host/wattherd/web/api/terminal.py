"""The route through which a job's owner, and nobody else, uses its terminal."""

import base64
import threading
from typing import Annotated, NamedTuple

import flask
from pydantic import Field

from wattherd.web.api.job_bodies import Count, Packed, WaitQuery
from wattherd.web.api.jobs import long_poll, require_owner
from wattherd.web.api.routing import api
from wattherd.web.context import host
from wattherd_scheduler.api.terminal import TerminalInput, TerminalState
from wattherd_scheduler.protocol.terminal import MAX_PIECE

blueprint = flask.Blueprint("api_terminal", __name__)
_slots = threading.BoundedSemaphore(24)
"""Terminals have long polls of their own, so that they neither wait for those of jobs nor take all the threads."""
Extent = Annotated[int, Field(ge=0, le=0xFFFF)]


class TerminalExchange(WaitQuery):
    """What a client types into a terminal, and from where it reads on."""

    client: str = Field(min_length=1, max_length=64, description="A name of your choice. A new one takes over.")
    typed: Count = Field(0, description="How many bytes you had typed before these.")
    base64: Packed = Field(b"", description="The bytes to type.")
    offset: Count | None = Field(None, description="The last answer's offset, or 0. Leave it out to read nothing.")
    size: tuple[Extent, Extent] | None = Field(None, description="The window's rows and columns.")


class TerminalAnswer(NamedTuple):
    """How the terminal stands, and what it has printed."""

    state: TerminalState
    why: str
    """Why the terminal is not open, if there is something to say."""
    typed: int
    """How many of your bytes it has taken in all. Send the rest again."""
    offset: int
    base64: str
    """Output that follows what you have."""


@api(blueprint, "POST /api/jobs/<id>/terminal", "user")
def terminal(id: str, body: TerminalExchange) -> TerminalAnswer:
    """Type into the terminal of your job, or read from it. Not even a manager may use another's."""
    require_owner(id, or_manager=False)
    sent = TerminalInput(body.client, body.typed, body.offset, body.size, body.base64[:MAX_PIECE])
    with long_poll(body.wait, _slots) as seconds:
        got = host().jobs.terminal(id, sent, seconds)
    return TerminalAnswer(got.state, got.why, got.typed, got.offset, base64.b64encode(got.data).decode())
