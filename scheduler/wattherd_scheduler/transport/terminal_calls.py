"""Pairs the requests to an agent's terminals with its replies."""

import itertools
import queue
import time

from wattherd_scheduler.api.terminal import TerminalInput
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.messages import AttemptKey
from wattherd_scheduler.protocol.terminal import TerminalReply, TerminalRequest

_CHECK_SECONDS = 0.25


class TerminalCalls:
    """Any thread may ask. The connection's own thread hands in the replies, so no keystroke waits for the queue."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[TerminalReply]] = {}

    def ask(self, channel: Channel, key: AttemptKey, sent: TerminalInput, wait: float) -> TerminalReply | None:
        """Return the agent's reply, or None if the channel ends or stays silent."""
        serial, deadline = next(self._serials), time.monotonic() + wait + LEASE_SECONDS
        replies = self._waiting[serial] = queue.SimpleQueue()
        try:
            channel.send_first(TerminalRequest(*key, serial, wait=wait, **sent._asdict()))
            while not channel.closed and time.monotonic() < deadline:
                try:
                    return replies.get(timeout=_CHECK_SECONDS)
                except queue.Empty:
                    continue
            return None
        finally:
            del self._waiting[serial]

    def answer(self, reply: TerminalReply) -> None:
        if replies := self._waiting.get(reply.serial):
            replies.put(reply)
