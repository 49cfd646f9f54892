"""The thread that watches the alarms and sends the alerts. It runs beside the page, never in the control process."""

import json
import logging
import threading
import time
from pathlib import Path
from typing import NamedTuple

from wattherd.alerts.channels import SendError, configured, send
from wattherd.alerts.state import VERSION, AlertState
from wattherd.common.files import replace_file
from wattherd.model.snapshot import Incident
from wattherd.rpc.control_client import ControlClient

log = logging.getLogger(__name__)
TURN_SECONDS = 0.5
RETRY_SECONDS = (5.0, 300.0)
"""The first pause after a failure, and the longest."""
BATCH = 2000


class ChannelStatus(NamedTuple):
    name: str
    last_sent: float | None = None
    error: str = ""
    """Why the last try failed. Empty if it did not."""
    waiting: int = 0


def standing_alarms(host: ControlClient) -> tuple[Incident, ...]:
    """Control's alarms, after the one that it cannot raise itself."""
    snapshot = host.snapshot()
    if host.healthy():
        return snapshot.alarms
    text = "the control loop is not turning, so nothing is being switched; restart wattherd serve"
    return (Incident("control", text, snapshot.status.time), *snapshot.alarms)


class Notifier:
    def __init__(self, host: ControlClient, data: Path) -> None:
        self._host = host
        self._path: Path | None = data / "alerts.json"
        self._ledger = self._load(data / "alerts.json")
        self._channels: dict[str, ChannelStatus] = {}
        self._due: dict[str, float] = {}
        self._pause: dict[str, float] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="alerts", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(timeout=2)

    def channels(self) -> list[ChannelStatus]:
        return [
            self._channels.get(name, ChannelStatus(name))._replace(waiting=len(self._ledger.waiting.get(name, ())))
            for name in configured(self._host.site.alerts)
        ]

    def turn(self, clock: float) -> None:
        """Look at the alarms once, and send what is due. `clock` is a steady one, in seconds."""
        host, alerts = self._host, self._host.site.alerts
        names = configured(alerts)
        listeners = [name for name in names if name != "heartbeat"]
        if self._ledger.update(host.now(), standing_alarms(host), listeners, alerts.clear_seconds):
            self._save()
        if "heartbeat" in names and host.healthy() and clock >= self._due.get("heartbeat", clock):
            self._try("heartbeat", clock)
            self._due["heartbeat"] = clock + alerts.heartbeat_seconds
        for name in listeners:
            if self._ledger.waiting[name] and clock >= self._due.get(name, clock) and self._try(name, clock):
                del self._ledger.waiting[name][:BATCH]
                self._save()

    def _run(self) -> None:
        while not self._closing.wait(TURN_SECONDS):
            try:
                self.turn(time.monotonic())
            except Exception:
                log.exception("alerts failed, and will be tried again")
                self._closing.wait(RETRY_SECONDS[0])

    def _try(self, name: str, clock: float) -> bool:
        before = self._channels.get(name, ChannelStatus(name))
        try:
            send(name, self._host.site, self._ledger.waiting.get(name, [])[:BATCH])
        except SendError as error:
            if str(error) != before.error:
                log.warning("the %s could not be sent: %s", name, error)
            self._channels[name] = before._replace(error=str(error))
            self._pause[name] = min(max(2 * self._pause.get(name, 0), RETRY_SECONDS[0]), RETRY_SECONDS[1])
            self._due[name] = clock + self._pause[name]
            return False
        self._channels[name], self._pause[name] = ChannelStatus(name, self._host.now()), 0
        return True

    def _load(self, path: Path) -> AlertState:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] == VERSION:
                return AlertState.model_validate(stored)
            cause = f"has version {stored['version']}, and this wattherd reads {VERSION}"
        except FileNotFoundError:
            return AlertState()
        except (OSError, ValueError, TypeError, KeyError):
            cause = "is damaged"
        log.error("%s %s. It is left as it is; until it is moved away, a restart repeats open alerts.", path, cause)
        self._path = None
        return AlertState()

    def _save(self) -> None:
        try:
            if self._path:
                replace_file(self._path, self._ledger.model_dump_json(exclude={"quiet_since"}).encode())
        except OSError as error:
            log.warning("%s cannot be written (%s); a restart may repeat an alert", self._path, error.strerror)
