"""A board's reports, one to a line, as the host takes them."""

import json
from datetime import UTC, datetime

from tests.boards.test_hub import KEY, TAG, Exchange, report
from tests.fuzz.signing import with_body
from wattherd.boards.health import alarms_of
from wattherd.boards.session import BoardUpdates
from wattherd_firmware import protocol
from wattherd_firmware.protocol import Message, Refused

_REPORTS = (
    report(energy=[[TAG, 1234]], log=[[1, 99_000, "has table"]], nodes="rd"),
    report(clock=130_000, meters=[[TAG, 120_000, 30, "silent", 1]], kept=[TAG, [[100_500, 1], [110_000, 20]]]),
    report(table="other", want=550, nodes="nf"),
)
SAMPLES = ["\n".join(map(json.dumps, _REPORTS[:count])).encode() for count in (1, 2, 3)]
NOW = 1.8e9


def check(data):
    exchange, updates, is_accepted = Exchange(), BoardUpdates({}, [], [], [], {}), True
    protocol.claimed_name(data)
    for body in data.split(b"\n"):
        try:
            message = Message(with_body(exchange.board.call(protocol.REPORT, {}), KEY, body))
            answer = exchange.session.hear(message, ("127.0.0.1", 1), 0.0, NOW, updates)
        except Refused as refusal:
            exchange.session.refuse(refusal.args[0], 0.0)
            is_accepted = False
        else:
            assert len(answer) <= protocol.MAX_BYTES
        health = exchange.health({"pc1"})
        json.dumps([health, list(alarms_of(health)), updates], allow_nan=False, ensure_ascii=False).encode()
    for time in [NOW - age for age, _, _ in updates.late] + [time for _, time, _ in updates.lines]:
        datetime.fromtimestamp(time, UTC)
    return is_accepted
