"""The agent's side: boot codes out, stop codes in, over a real socket."""

import random
import socket

import pytest

from tests.helpers import until
from wattherd_firmware import protocol, schemas
from wattherd_firmware.protocol import Message, Responder
from wattherd_scheduler.agent.board_client import BoardClient

KEY = bytes(range(32))


class Board:
    def __init__(self, udp):
        self.udp, self.link, self.stops, self.pinned, self.error = udp, Responder("pc1", KEY), 0, False, None
        self.codes = BoardClient(self.stop, lambda: not self.pinned)
        self.settings = {"node": "pc1", "key": KEY.hex(), "address": "127.0.0.1", "port": udp.getsockname()[1]}
        self.codes.configure(self.settings)

    def stop(self):
        self.stops += 1
        if self.error:
            raise self.error

    def hear(self):
        """The next boot code that is fresh."""
        while True:
            data, self.node = self.udp.recvfrom(2000)
            body = Message(data).open(KEY, schemas.BOOT)
            if self.link.admit(Message(data)):
                return body
            self.udp.sendto(self.link.greeting(Message(data), protocol.STAY, {}), self.node)

    def say(self, kind):
        self.udp.sendto(code := self.link.answer(kind, {}), self.node)
        return code


@pytest.fixture
def board(monkeypatch):
    monkeypatch.setattr(protocol, "BEAT_MS", 200)
    monkeypatch.setattr(protocol, "RETRY_MS", 200)
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.settimeout(30)
        board = Board(udp)
        assert board.hear() == {"stopping": False, "failed": False}
        yield board
        board.codes.close()


def test_a_stop_code_is_obeyed_once_and_never_again_after_a_boot(board):
    codes = [board.say(protocol.STOP) for _ in range(3)]
    until(lambda: board.hear()["stopping"] and board.stops)
    board.codes.configure(None)
    board.codes.configure(board.settings)
    until(lambda: not board.hear()["stopping"])
    for code in codes:
        board.udp.sendto(code, board.node)
    until(lambda: board.codes.refused["replayed"] == 3)
    assert board.stops == 1


def test_forged_cut_and_random_codes_are_refused_and_counted(board):
    real, chance = board.link.answer(protocol.STOP, {}), random.Random(3)
    board.link.key = bytes(32)
    bad = [board.link.answer(protocol.STOP, {}), *(real[:cut] for cut in range(len(real)))]
    for data in [*bad, *(chance.randbytes(n) for n in range(40))]:
        board.udp.sendto(data, board.node)
    until(lambda: sum(board.codes.refused.values()) == len(bad) + 40)
    assert board.codes.refused["forged"] >= 1
    assert board.stops == 0


@pytest.mark.parametrize("trouble", [{"pinned": True}, {"error": OSError("no such command")}])
def test_a_node_that_cannot_stop_says_so_until_the_board_has_heard(board, trouble):
    vars(board).update(trouble)
    board.say(protocol.STOP)
    until(lambda: board.hear() == {"stopping": False, "failed": True})
    assert board.stops == ("error" in trouble)
    until(lambda: board.say(protocol.STAY) and not board.hear()["failed"])
