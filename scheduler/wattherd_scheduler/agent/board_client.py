"""The node's side of the board's protocol: it sends boot codes, and obeys stop codes."""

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
"""After so many, the board is away, and calls slow down to the beat."""


class BoardClient:
    """`stop` hands the tasks over and switches the node off, on a thread of its own. It raises if it cannot."""

    def __init__(self, stop: Callable[[], object], may_stop: Callable[[], bool]) -> None:
        self.stop, self.may_stop = stop, may_stop
        self._settings: object = None
        self._talk: BoardExchange | None = None
        self.refused = dict.fromkeys(protocol.REFUSAL_CAUSES, 0)

    def configure(self, board: Mapping[str, Any] | None) -> None:
        """Take the `node`'s name and `key`, and the `address` and `port` to look for its board at. None: no board."""
        if board == self._settings:
            return
        self.close()
        self._settings = board
        if board and protocol.fits(board, SETTINGS):
            self._talk = BoardExchange(board, self)
            threading.Thread(target=self._talk.run, name="codes", daemon=True).start()

    def count(self, cause: str) -> None:
        """Logs the first refusal of a kind, the tenth, the hundredth and so on."""
        self.refused[cause] += 1
        if str(self.refused[cause]).rstrip("0") == "1":
            log.warning("codes refused as %s: %d", cause, self.refused[cause])

    def close(self) -> None:
        if self._talk:
            self._talk.closed = True
        self._talk = self._settings = None


def _time_suspended() -> float:
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return 0.0
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()


class BoardExchange:
    """The exchange with one board, under one key."""

    def __init__(self, board: Mapping[str, Any], codes: BoardClient) -> None:
        self._caller = protocol.Initiator(board["node"], bytes.fromhex(board["key"]))
        self._codes = codes
        self._search = self._board = (board["address"], board["port"])
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        self._called = self._pause = self._suspended = 0.0
        self._stopping = self._told_off = self._failed = self.closed = False

    def run(self) -> None:
        with self._socket:
            while not self.closed:
                wait = self._called + self._wait() - time.monotonic()
                if wait <= 0:
                    self._call()
                    continue
                try:
                    self._socket.settimeout(min(wait, protocol.RETRY_MS / 1000))
                    data, sender = self._socket.recvfrom(protocol.MAX_BYTES + 1)
                except OSError:
                    continue
                if not self.closed:
                    self.hear(data, sender)

    def _wait(self) -> float:
        hurried = self._stopping or self._failed or 0 < self._caller.unanswered < HURRY_CALLS
        return self._pause * (protocol.RETRY_MS if hurried else protocol.BEAT_MS) / 1000

    def _call(self) -> None:
        if self._caller.unanswered >= SEARCH_AFTER:
            self._board = self._search
        if self._told_off and _time_suspended() > self._suspended + 1:
            self._stopping = self._told_off = False
        # Nodes that boot together must not call together: a board queues only four datagrams.
        self._called, self._pause = time.monotonic(), random.uniform(0.8, 1.0)
        code = self._caller.call(protocol.BOOT, {"stopping": self._stopping, "failed": self._failed})
        try:
            self._socket.sendto(code, self._board)
        except OSError as error:
            log.debug("cannot send a boot code: %s", error)

    def hear(self, data: bytes, sender: tuple[str, int]) -> None:
        try:
            code = protocol.Message(data)
            if code.kind not in (protocol.STOP, protocol.STAY):
                raise protocol.Refused("stranger")
            self._caller.hear(code, {})
        except protocol.Refused as refusal:
            self._codes.count(refusal.args[0])
            return
        self._board = sender
        if code.answer == 0:
            self._call()
        elif code.kind == protocol.STOP:
            self._obey()
        else:
            self._failed = False
            if self._told_off:  # The board has given up waiting: the stop command had no effect.
                self._stopping = self._told_off = False

    def _obey(self) -> None:
        if self._stopping or self._failed:
            return
        self._stopping = self._codes.may_stop()
        self._failed = not self._stopping
        self._suspended = _time_suspended()
        self._call()
        if self._stopping:
            threading.Thread(target=self._switch_off, name="stop code", daemon=True).start()

    def _switch_off(self) -> None:
        try:
            self._codes.stop()
        except Exception as error:
            log.warning("cannot obey the stop code: %s", error)
            self._failed, self._stopping = True, False
        else:
            self._told_off = True
