"""The host's line to one node: a thread that connects, reads, and connects again."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from wattherd_scheduler.api.nodes import AgentGone, EngineOptions, NodeSpec
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.framing import VERSION, Frame
from wattherd_scheduler.util.files import sync_path

_SOONEST, _EAGER, _SELDOM = 0.02, 1.0, 60.0
_AFTER_STOP_SECONDS = 120.0
"""A node on its way down must not be taken for one that has come up."""

Deliver = Callable[["AgentConnection", Channel | None, list[Frame]], None]


class AgentConnection:
    """Besides the agent's messages it delivers "unlinked" when a link ends, and "gone" when there is no agent."""

    def __init__(self, spec: NodeSpec, options: EngineOptions, queue_id: str, spool: Path, deliver: Deliver) -> None:
        self.spec = spec
        self.options = options
        self.channel: Channel | None = None
        self.error = ""
        self.is_wanted = False
        """The node is expected or should be running, so it is tried often."""
        self.duty = self.fallback = float(spec.rented)
        self._queue_id = queue_id
        self._spool = spool
        self._deliver = deliver
        self._quiet_until = 0.0
        self._pause = _SOONEST
        self._closed = False
        self._wake = threading.Event()
        self._pulsing = threading.Lock()
        self._thread = threading.Thread(target=self._run, name=f"line to {spec.name}", daemon=True)

    def open(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if link := self.channel:
            link.close()

    def close_soon(self) -> None:
        timer = threading.Timer(_EAGER, self.close)
        timer.daemon = True
        timer.start()

    def expect(self) -> None:
        self.is_wanted, self._quiet_until, self._pause = True, 0.0, _SOONEST
        self._wake.set()

    def expect_stop(self) -> None:
        """The node is being switched off."""
        self.is_wanted = False
        self._quiet_until = time.monotonic() + _AFTER_STOP_SECONDS

    def renew_lease(self) -> None:
        """Renew the agent's lease on its duty."""
        with self._pulsing:
            if link := self.channel:
                link.send_first(Frame("duty", {"duty": self.duty, "fallback": self.fallback}))

    def close_if_silent(self) -> None:
        link = self.channel
        if link and time.monotonic() - link.heard > LEASE_SECONDS:
            self.error = f"its agent was silent for {LEASE_SECONDS:g} s"
            link.close()

    def settings(self) -> Frame:
        spec, options = self.spec, self.options
        fields = {"cores": spec.cores, "low_priority": spec.low_priority, "system": dict(spec.system)}
        fields |= {"allow_root": options.allow_root_jobs, "log_bytes": int(options.log_mb * (1 << 20))}
        return Frame("settings", fields)

    def _run(self) -> None:
        while not self._closed:
            self._wake.clear()
            if time.monotonic() >= self._quiet_until:
                self._connect()
            self._wake.wait(self._pause if self.is_wanted else _SELDOM)
            self._pause = min(self._pause * 1.3, _EAGER)

    def _connect(self) -> None:
        try:
            self._talk(Channel(self.spec.transport.connect(), self._spool))
        except Exception as error:  # whatever a transport raises, the node must be tried again
            self.error = str(error) or repr(error)
            if isinstance(error, AgentGone):
                self._deliver(self, None, [Frame("gone")])

    def _talk(self, link: Channel) -> None:
        link.send_first(Frame("welcome", {"version": VERSION, "queue": self._queue_id, "node": self.spec.name}))
        link.send_first(self.settings())
        self.channel = link
        self.renew_lease()
        try:
            if self._closed:
                link.close()
            link.read(lambda messages: self._heard(link, messages))
        finally:
            self.channel = None
            self._deliver(self, link, [Frame("unlinked")])

    def _heard(self, link: Channel, messages: list[Frame]) -> None:
        for message in messages:
            if message.file:
                sync_path(message.file)
            if message.kind == "hello":
                self.error, self._pause = "", _SOONEST
        self._deliver(self, link, messages)
