"""The thread that watches the alarms and sends the alerts. It runs beside the page, never in the control process."""

import dataclasses
import logging
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from wattherd.alerts.channels import PartlySent, SendError, configured_channels, send
from wattherd.alerts.state import VERSION, AlertEvent, AlertState, SavedVersion
from wattherd.model.snapshot import Incident
from wattherd.rpc.control_client import ControlClient
from wattherd_scheduler.util.backoff import backoff_delay
from wattherd_scheduler.util.files import write_atomically
from wattherd_scheduler.util.worker import Worker

log = logging.getLogger(__name__)
TURN_SECONDS = 0.5
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 5.0, 300.0
MAX_EVENTS_AT_ONCE = 2000


class ChannelStatus(NamedTuple):
    name: str
    last_sent: float | None = None
    error: str = ""
    """Why the last try failed. Empty if it did not."""
    waiting: int = 0
    """How many events are yet to be sent."""


@dataclasses.dataclass
class _Delivery:
    """How the sending on one channel has gone."""

    last_sent: float | None = None
    error: str = ""
    failures: int = 0
    next_try: float = -math.inf


def current_alarms(host: ControlClient) -> tuple[Incident, ...]:
    """Return control's alarms. If control has stopped, which it cannot report itself, that alarm comes first."""
    snapshot = host.snapshot()
    if host.healthy():
        return snapshot.alarms
    text = "the control loop is not turning, so nothing is being switched; restart wattherd serve"
    return (Incident("control", text, snapshot.status.time), *snapshot.alarms)


class Notifier:
    """Sends one alert when an incident begins and one when it clears, and a heartbeat while control runs."""

    def __init__(self, host: ControlClient, data: Path) -> None:
        self._host = host
        self._path: Path | None = data / "alerts.json"
        self._state = self._load_state(data / "alerts.json")
        self._deliveries: defaultdict[str, _Delivery] = defaultdict(_Delivery)
        self._worker = Worker(
            "alerts", lambda: self.turn(time.monotonic()), TURN_SECONDS, delay=TURN_SECONDS, retry=FIRST_RETRY_SECONDS
        )

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._worker.stop(timeout=2)

    def channels(self) -> list[ChannelStatus]:
        """Return the status of each channel that the site file sets up."""
        deliveries = {name: self._deliveries[name] for name in configured_channels(self._host.site.alerts)}
        return [
            ChannelStatus(name, delivery.last_sent, delivery.error, len(self._state.waiting.get(name, ())))
            for name, delivery in deliveries.items()
        ]

    def send_test(self, who: str) -> list[ChannelStatus]:
        """Send a test through each channel, on the calling thread. After a good one, what waits is sent at once."""
        now = self._host.now()
        event = AlertEvent(incident="test", state="test", key="test", text=f"{who} sent this", since=now, time=now)
        for channel in self.channels():
            try:
                send(channel.name, self._host.site, [event])
                self._deliveries[channel.name] = _Delivery(last_sent=now)
            except SendError as error:
                self._deliveries[channel.name].error = str(error)
        return self.channels()

    def turn(self, clock: float) -> None:
        """Look at the alarms once, and send what is due. `clock` is a monotonic time in seconds."""
        host, alerts = self._host, self._host.site.alerts
        names = configured_channels(alerts)
        listeners = [name for name in names if name != "heartbeat"]
        if self._state.update(host.now(), current_alarms(host), listeners, alerts.clear_seconds):
            self._save_state()
        if "heartbeat" in names and host.healthy() and clock >= self._deliveries["heartbeat"].next_try:
            self._deliver("heartbeat", clock)
            self._deliveries["heartbeat"].next_try = clock + alerts.heartbeat_seconds
        for name in listeners:
            if self._state.waiting[name] and clock >= self._deliveries[name].next_try and self._deliver(name, clock):
                del self._state.waiting[name][:MAX_EVENTS_AT_ONCE]
                self._save_state()

    def _deliver(self, name: str, clock: float) -> bool:
        """Send what waits for the channel, and return whether that worked. A failure puts the next try off."""
        delivery = self._deliveries[name]
        try:
            send(name, self._host.site, self._state.waiting.get(name, [])[:MAX_EVENTS_AT_ONCE])
        except PartlySent as error:
            log.warning("the %s did not reach everyone: %s", name, error)
            self._deliveries[name] = _Delivery(last_sent=self._host.now(), error=str(error))
            return True
        except SendError as error:
            if str(error) != delivery.error:
                log.warning("the %s could not be sent: %s", name, error)
            delivery.next_try = clock + backoff_delay(delivery.failures, FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
            delivery.error, delivery.failures = str(error), delivery.failures + 1
            return False
        self._deliveries[name] = _Delivery(last_sent=self._host.now())
        return True

    def _load_state(self, path: Path) -> AlertState:
        """Return the saved state. A file that cannot be used is reported, and is not written from then on."""
        try:
            content = path.read_bytes()
            version = SavedVersion.model_validate_json(content).version
            if version == VERSION:
                return AlertState.model_validate_json(content)
            cause = f"has version {version}, and this wattherd reads {VERSION}"
        except FileNotFoundError:
            return AlertState()
        except (OSError, ValueError):
            cause = "is damaged"
        log.error("%s %s. It is left as it is; until it is moved away, a restart repeats open alerts.", path, cause)
        self._path = None
        return AlertState()

    def _save_state(self) -> None:
        try:
            if self._path:
                write_atomically(self._path, self._state.model_dump_json().encode(), mode=0o600, keep_permissions=True)
        except OSError as error:
            log.warning("%s cannot be written (%s); a restart may repeat an alert", self._path, error.strerror)
