"""The host's connection to one node's agent: a thread that connects, reads, and connects again."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from wattherd_scheduler.api.nodes import AgentGone, EngineOptions, NodeSpec
from wattherd_scheduler.protocol.channel import LEASE_SECONDS, Channel
from wattherd_scheduler.protocol.framing import Frame, WireError
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits
from wattherd_scheduler.protocol.messages import VERSION, Hello, Message, Refused, SetDuty, Settings, Welcome, parse
from wattherd_scheduler.protocol.terminal import TerminalReply
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.transport.terminal_calls import TerminalCalls
from wattherd_scheduler.util.backoff import backoff_delay
from wattherd_scheduler.util.files import sync_path
from wattherd_scheduler.util.gpus import GPU

log = logging.getLogger(__name__)
_FIRST_RETRY_SECONDS = 0.02
_WANTED_RETRY_SECONDS = 1.0
_INCOMPATIBLE_RETRY_SECONDS = 10.0
_UNWANTED_RETRY_SECONDS = 60.0
_AFTER_STOP_SECONDS = 120.0
"""A node is left alone for so long after its stop, or on its way down it would be taken for one that has come up."""
_HARDWARE_SECONDS = 10.0
"""An older report on the hardware is void: a driver hangs, and no limit can be counted on."""

Deliver = Callable[["AgentConnection", Channel | None, list[Message]], None]


class Disconnected(Message):
    """Tells the engine that a channel has ended."""


class NoAgent(Message):
    """Tells the engine that the node answers and no agent runs on it."""


class IncompatibleAgent(Message):
    """Tells the engine that the agent is alive, and may be running tasks, but speaks another protocol version."""


class AgentConnection:
    """Keeps one agent connected, holds its duty, and replaces it if it is of another version than the host.

    `deliver` gets the agent's messages and the three above, on this connection's own thread.
    """

    def __init__(self, spec: NodeSpec, options: EngineOptions, queue_id: str, spool: Path, deliver: Deliver) -> None:
        self.spec = spec
        self.options = options
        self.channel: Channel | None = None
        self.error = ""
        """Why the agent was not reached at the last try."""
        self.alarm = ""
        """A sentence for the operator while the agent cannot be used."""
        self.is_wanted = False
        """Whether the node is expected or should be running, and so is tried often."""
        self.is_outdated = False
        """Whether the agent works, but runs other code than this host would give it."""
        self.duty = self.fallback = 1.0 if spec.rented else 0.0
        self.terminals = TerminalCalls()
        self._limits: SetLimits | None = None
        self._hardware: tuple[float, HardwareReport] | None = None
        self._queue_id = queue_id
        self._spool = spool
        self._deliver = deliver
        self._quiet_until = 0.0
        self._retries = 0
        self._refusal: Refused | None = None
        self._must_replace = self._has_replaced = False
        self._takes_duty = True
        self._closed = False
        self._wake = threading.Event()
        self._duty_lock = threading.RLock()
        self._thread = threading.Thread(target=self._run, name=f"connection to {spec.name}", daemon=True)

    def open(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self.disconnect()

    def close_soon(self) -> None:
        """Have the agent let go of its limits and governed work, and close once that has had a second to leave."""
        if channel := self.channel:
            settings = self.settings()
            if settings.system:
                settings.system.update(limited="", govern=())
            channel.send_first(settings)
        timer = threading.Timer(1.0, self.close)
        timer.daemon = True
        timer.start()

    def disconnect(self) -> None:
        """End the present channel, so that the agent says hello again on the next."""
        if channel := self.channel:
            channel.close()

    def expect(self) -> None:
        """Try the node at once and often, since it is being woken."""
        self.is_wanted, self._quiet_until, self._retries = True, 0.0, 0
        self._wake.set()

    def expect_stop(self) -> None:
        """Leave the node alone while it is being switched off."""
        self.is_wanted = False
        self._quiet_until = time.monotonic() + _AFTER_STOP_SECONDS

    def set_duty(self, duty: float | None, fallback: float) -> None:
        """Send the fallback duty, and the duty unless it is None."""
        with self._duty_lock:
            if duty is not None and self._takes_duty:
                self.duty = duty
            self.fallback = fallback
            self.renew_lease()

    @property
    def hardware(self) -> HardwareReport | None:
        """Return the agent's last report on its hardware, if it is recent."""
        last = self._hardware
        return last[1] if last and time.monotonic() - last[0] < _HARDWARE_SECONDS else None

    def set_limits(self, limits: SetLimits) -> None:
        """Send the power limits, unless they have been sent over the present channel."""
        with self._duty_lock:
            if limits != self._limits and (channel := self.channel):
                self._limits = limits
                channel.send_first(limits)

    def lock_duty_at_zero(self) -> None:
        """Ignore duties until `unlock_duty`, so that one decided before the node went off is not its next boot's."""
        with self._duty_lock:
            self.duty, self._takes_duty = 0.0, False

    def unlock_duty(self) -> None:
        self._takes_duty = True

    def renew_lease(self) -> None:
        with self._duty_lock:
            if channel := self.channel:
                channel.send_first(SetDuty(self.duty, self.fallback))

    def close_if_silent(self) -> None:
        channel = self.channel
        if channel and time.monotonic() - channel.heard > LEASE_SECONDS:
            self.error = f"its agent was silent for {LEASE_SECONDS:g} s"
            channel.close()

    def settings(self) -> Settings:
        spec, options = self.spec, self.options
        log_bytes = int(options.log_mb * (1 << 20))
        gpus = spec.resources.get(GPU)
        return Settings(spec.cores, spec.low_priority, dict(spec.system), options.allow_root_jobs, log_bytes, gpus)

    def replace_agent(self) -> None:
        """Start this host's agent in place of an outdated one. The caller sees to it that the node has no tasks."""
        self.is_outdated, self._must_replace = False, True
        self.disconnect()

    @property
    def is_woken(self) -> bool:
        """Say whether the next try is not to wait for its delay."""
        return self._wake.is_set()

    def begin_try(self) -> bool:
        """Say whether the agent may be tried now. Only a later wake cuts the next delay short."""
        self._wake.clear()
        return time.monotonic() >= self._quiet_until

    def retry_delay(self) -> float:
        """Count a try, and return the seconds until the next."""
        longest = _INCOMPATIBLE_RETRY_SECONDS if self.alarm else _WANTED_RETRY_SECONDS
        delay = backoff_delay(self._retries, _FIRST_RETRY_SECONDS, longest, factor=1.3)
        self._retries += 1
        return delay if self.is_wanted else _UNWANTED_RETRY_SECONDS

    def greet(self, channel: Channel) -> None:
        """Take a new channel to the agent, and send the settings and the duty over it."""
        channel.send_first(Welcome(VERSION, self._queue_id, self.spec.name))
        channel.send_first(self.settings())
        with self._duty_lock:
            self.channel, self._limits = channel, None
        self.renew_lease()

    def end(self, channel: Channel) -> None:
        """Take in that the channel has ended."""
        self.channel = self._hardware = None
        self._deliver(self, channel, [Disconnected()])

    def _run(self) -> None:
        while not self._closed:
            if self.begin_try():
                self._connect()
            self._wake.wait(self.retry_delay())

    def _connect(self) -> None:
        self._refusal = None
        try:
            self._converse(Channel(self.spec.transport.connect(), self._spool))
        except Exception as error:  # whatever a transport raises, the node must be tried again
            self.error = str(error) or repr(error)
            if isinstance(error, AgentGone):
                self._deliver(self, None, [NoAgent()])
        if self._refusal and self._refusal.version != VERSION:
            self._handle_incompatible(self._refusal.version)
            return
        self.alarm = ""
        if self._must_replace:
            self._replace(only_if_idle=False)
            self._must_replace, self._has_replaced = False, True

    def _converse(self, channel: Channel) -> None:
        self.greet(channel)
        try:
            if self._closed:
                channel.close()
            channel.read(lambda frames: self.receive(channel, frames))
        finally:
            self.end(channel)

    def receive(self, channel: Channel, frames: list[Frame]) -> None:
        """Deliver the frames' messages. A malformed one ends the channel, and the agent then says the rest again."""
        messages: list[Message] = []
        for position, frame in enumerate(frames):
            try:
                message = parse(frame)
            except WireError as error:
                log.warning("The agent on %s %s.", self.spec.name, error)
                self.error = f"its agent {error}"
                channel.close()
                for file in filter(None, (rest.file for rest in frames[position:])):
                    file.unlink(missing_ok=True)
                break
            if isinstance(message, TerminalReply):
                self.terminals.answer(message)
                continue
            if isinstance(message, Hello):
                self._note_hello(message)
            elif isinstance(message, HardwareReport):
                self._hardware = time.monotonic(), message
            elif isinstance(message, Refused):
                self._refusal, self.error = message, f"its agent {message.why}"
            if message:
                if message.file:
                    sync_path(message.file)
                messages.append(message)
        self._deliver(self, channel, messages)

    def _note_hello(self, hello: Hello) -> None:
        """Clear the errors. An outdated agent is replaced only once, or a stubborn one would be restarted for ever."""
        self.error, self.alarm, self._retries, self._must_replace = "", "", 0, False
        if hello.build == bundle.build_id():
            self._has_replaced = self.is_outdated = False
        else:
            self.is_outdated = not self._has_replaced

    def _handle_incompatible(self, version: int) -> None:
        """Replace the agent if the node shows that it has no task. The new agent hands in the old one's results."""
        cause = f"speaks version {version} of the protocol, and this host speaks version {VERSION}"
        self.error = f"its agent {cause}"
        cannot_use = f"The agent on {self.spec.name} cannot be used: it {cause}."
        self._deliver(self, None, [IncompatibleAgent()])
        if failure := self._replace(only_if_idle=True):
            self.alarm = f"{cannot_use} It could not be replaced ({failure}). Restart the node."
        else:
            self.alarm = f"{cannot_use} Its jobs run on at the fallback duty, and it is replaced when they have ended."

    def _replace(self, only_if_idle: bool) -> str:
        """Have the node replace its agent, and return what went wrong, if anything did."""
        try:
            if not self._closed and self.spec.transport.replace_agent(only_if_idle):
                log.info("The agent on %s was of another version, and has been replaced.", self.spec.name)
                if not self._has_replaced:  # a replacement that did not help is not repeated in a hurry
                    self._wake.set()
                self._has_replaced = True
        except Exception as error:  # as in `_connect`
            if not self.alarm:
                log.warning("The agent on %s could not be replaced: %s", self.spec.name, error)
            return str(error) or repr(error)
        return ""


def hardware_reports(connections: Mapping[str, AgentConnection]) -> dict[str, HardwareReport]:
    return {name: report for name, each in connections.items() if (report := each.hardware)}


def send_limits(connections: Mapping[str, AgentConnection], limits: Mapping[str, SetLimits]) -> None:
    for name in limits.keys() & connections.keys():
        connections[name].set_limits(limits[name])


def agent_alarms(connections: Iterable[AgentConnection]) -> dict[str, str]:
    """Return an alarm for each agent that cannot be used, by the alarm's key."""
    return {f"agent:{each.spec.name}": each.alarm for each in connections if each.alarm}
