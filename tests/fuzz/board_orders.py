"""The host's power messages, one to a line, as a board takes them. A first line may be a table."""

import contextlib
import json
import tempfile
from unittest.mock import patch

from tests.firmware.onboard.world import HOST, KEY, World, table
from tests.fuzz.signing import with_body
from wattherd_firmware import protocol, storage

_POWER = {"time": 1_800_000_000, "table": storage.digest(table(2)), "orders": "-+", "kept": [7, 2000], "log": 1}
SAMPLES = [
    f"\n{json.dumps(_POWER)}".encode(),
    f"\n{json.dumps({'time': 1, 'guest': True})}\n{json.dumps(_POWER | {'table': 'x', 'part': [9, 0, '{}']})}".encode(),
    table(2, patience=500).encode(),
]


def check(data):
    text, *bodies = data.split(b"\n")
    if text := text.decode(errors="replace"):
        parts = ([len(text), at, text[at : at + 500]] for at in range(0, len(text), 500))
        bodies[:0] = [json.dumps({"time": 1, "table": storage.digest(text), "part": part}).encode() for part in parts]
    with tempfile.TemporaryDirectory() as flash, contextlib.chdir(flash), patch("gc.collect", int):
        world = World(nodes=2)
        world.nodes[0].boot()
        world.run(2, step=250)
        world.host.up, refused = False, sum(world.board.refused)
        world.queue.clear()
        for body in bodies:
            world.board.hear(with_body(world.host.link.answer(protocol.POWER, {}), KEY, body), HOST)
        world.run(3, step=500)
        json.dumps(world.board.status(), allow_nan=False)
    return sum(world.board.refused) == refused
