"""An agent's messages, one to a line, as the host takes them while three tasks run. The bytes are a stream too."""

import contextlib
import json
import struct
from pathlib import Path
from types import SimpleNamespace

from tests.scheduler.model import Model
from wattherd_scheduler.builtin.session import AgentSessions
from wattherd_scheduler.protocol import messages as m
from wattherd_scheduler.protocol.framing import Decoder, WireError
from wattherd_scheduler.protocol.gang import Listening
from wattherd_scheduler.protocol.hardware import CardReport, HardwareReport
from wattherd_scheduler.protocol.terminal import TerminalReply
from wattherd_scheduler.transport.connection import AgentConnection

_HELLO = m.Hello([("1_0", 1, 2.0), ("1_1", 1, 0.0), ("2", 1, 0.0)], 8000, "x86_64", 3.0, "build", m.FEATURES)
_CARD = CardReport(0, "A40", 46_000, 250.0, 300.0, 0.9, "1_0", False, "")
_MESSAGES = (
    _HELLO,
    m.Refused("is stopping"),
    m.Heartbeat("ada is logged in", True, [("1_0", 1, 0.5)], [(3, 1.0)]),
    m.Log("1_0", 1, 5),
    m.Checkpoint("1_0", 1, "state", 1.5, 0.5, cost=0.2),
    *(m.Ended("1_0", 1, m.Ending(how, 3, "why", 2.0)) for how in ("exited", "evicted", "returned", "refused")),
    m.Ended("2", 1, m.Ending("requeued")),
    m.Leaving("why", 10.0),
    m.Vacated(["1_1"]),
    HardwareReport([_CARD], 1, (100.0, 300.0), (20.0, 90.0), 50.0, 90.0, "", 0.5, ("work", 0.5), ["hot"]),
    Listening("2", 1, 4000, "secret"),
    TerminalReply(1, "open", 2, 3),
)
_FROM_AGENTS = tuple({type(message) for message in _MESSAGES})
SAMPLES = [message.to_frame().encode()[8:] for message in _MESSAGES]
SAMPLES.append(b"\n".join(SAMPLES[2:]))


def _ignore(*_):
    pass


def _assert_storable(value):
    """Pages, JSON and SQLite can all hold it."""
    json.loads(
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode(),
        parse_int=lambda digits: struct.pack("q", int(digits)),
    )


def check(data):
    with contextlib.suppress(WireError):
        Decoder().feed(data)
    model = Model({"a": {"cores": 3}, "b": {}})
    for node in model.nodes.values():
        node.features = frozenset(m.FEATURES)
    model.submit(sizes=[1, 1], nodes=("a",), retries=1)
    model.submit(node_count=2)
    store = SimpleNamespace(add_log=_ignore, add_result=_ignore, supersede_checkpoint=_ignore)
    sessions, channel = AgentSessions(model.scheduler, store), SimpleNamespace(close=_ignore)

    def deliver(connection, channel, messages):
        for message in messages:
            if isinstance(message, _FROM_AGENTS):
                _assert_storable(message.header())
        sessions.receive(connection, True, channel, messages, model.now)

    connection = AgentConnection(model.nodes["a"].spec, model.state.options, "q", Path(), deliver)
    for line in (SAMPLES[0], *data.split(b"\n")):
        try:
            frames = Decoder().feed(struct.pack(">II", len(line), 1) + line + b"x")
        except WireError:
            return False
        connection.receive(channel, frames)
        _assert_storable(connection.error)
        model.now += 1
        model.scheduler.tick(model.now)
        model.settle()
        model.demand()
    return "cannot be read" not in connection.error
