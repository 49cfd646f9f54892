"""The node's side of the board's protocol: it tells the board that it runs, and obeys its orders to stop."""

from __future__ import annotations

import logging
import random
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from wattherd_firmware import protocol

log = logging.getLogger(__name__)

SETTINGS = {"node": str, "key": str, "address": str, "port": 0xFFFF}
SEARCH_AFTER = 6
"""After so many calls without an answer, the board is looked for again: it may have a new address."""
HURRY_CALLS = 40
"""After so many, the board is taken to be away, and calls slow down to the usual interval."""


class BoardClient:
    """Keeps the node in touch with its board.

    `stop` is called on a thread of its own, to hand the tasks over and switch the node off. It raises if it cannot.
    """

    def __init__(self, stop: Callable[[], object], may_stop: Callable[[], bool]) -> None:
        self.stop, self.may_stop = stop, may_stop
        self._settings: object = None
        self.exchange: BoardExchange | None = None
        self.refused = dict.fromkeys(protocol.REFUSAL_CAUSES, 0)

    def configure(self, board: Mapping[str, Any] | None) -> None:
        """Take the `node`'s name and `key`, and the `address` and `port` of its board, or None for no board."""
        if board == self._settings:
            return
        self.close()
        self._settings = board
        if board and protocol.fits(board, SETTINGS):
            self.exchange = BoardExchange(board, self)
            threading.Thread(target=self.exchange.run, name="board", daemon=True).start()

    def count(self, cause: str) -> None:
        """Count a refused message, and log the first of its cause, the tenth, the hundredth and so on."""
        self.refused[cause] += 1
        if str(self.refused[cause]).rstrip("0") == "1":
            log.warning("messages refused as %s: %d", cause, self.refused[cause])

    def close(self) -> None:
        if self.exchange:
            self.exchange.closed = True
        self.exchange = self._settings = None


def _time_suspended() -> float:
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


class BoardExchange:
    """The exchange with one board, under one key."""

    def __init__(self, board: Mapping[str, Any], client: BoardClient) -> None:
        self._initiator = protocol.Initiator(board["node"], bytes.fromhex(board["key"]))
        self._client = client
        self._search = self._board = (board["address"], board["port"])
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        self._called = self._pause = self._suspended = 0.0
        self._stopping = self._told_off = self._failed = self.closed = False

    def run(self) -> None:
        with self.socket:
            while not self.closed:
                wait = self.step()
                try:
                    self.socket.settimeout(min(wait, protocol.RETRY_MS / 1000))
                    data, sender = self.socket.recvfrom(protocol.MAX_BYTES + 1)
                except OSError:
                    continue
                if not self.closed:
                    self.hear(data, sender)

    def step(self) -> float:
        """Call the board if it is time to, and return the seconds until the next call."""
        now = time.monotonic()
        if now >= self._called + self._wait():
            self._call()
        return self._called + self._wait() - now

    def _wait(self) -> float:
        hurried = self._stopping or self._failed or 0 < self._initiator.unanswered < HURRY_CALLS
        return self._pause * (protocol.RETRY_MS if hurried else protocol.BEAT_MS) / 1000

    def _call(self) -> None:
        if self._initiator.unanswered >= SEARCH_AFTER:
            self._board = self._search
        if self._told_off and _time_suspended() > self._suspended + 1:
            self._stopping = self._told_off = False
        # Nodes that boot together must not call together: a board queues only four datagrams.
        self._called, self._pause = time.monotonic(), random.uniform(0.8, 1.0)
        message = self._initiator.call(protocol.BOOT, {"stopping": self._stopping, "failed": self._failed})
        try:
            self.socket.sendto(message, self._board)
        except OSError as error:
            log.debug("cannot send a boot message: %s", error)

    def hear(self, data: bytes, sender: tuple[str, int]) -> None:
        try:
            message = protocol.Message(data)
            if message.kind not in (protocol.STOP, protocol.STAY):
                raise protocol.Refused("stranger")
            self._initiator.hear(message, {})
        except protocol.Refused as error:
            self._client.count(error.args[0])
            return
        self._board = sender
        if message.answer == 0:
            self._call()
        elif message.kind == protocol.STOP:
            self._obey()
        else:
            self._failed = False
            if self._told_off:  # The board has given up waiting: the stop command had no effect.
                self._stopping = self._told_off = False

    def _obey(self) -> None:
        if self._stopping or self._failed:
            return
        self._stopping = self._client.may_stop()
        self._failed = not self._stopping
        self._suspended = _time_suspended()
        self._call()
        if self._stopping:
            threading.Thread(target=self._switch_off, name="board stop", daemon=True).start()

    def _switch_off(self) -> None:
        try:
            self._client.stop()
        except Exception as error:
            log.warning("cannot obey the board's order to stop: %s", error)
            self._failed, self._stopping = True, False
        else:
            self._told_off = True
