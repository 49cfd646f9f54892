"""The thread that keeps the host on its MQTT broker. It runs beside the page, never in the control process."""

import contextlib
import json
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Mapping

from paho.mqtt.client import MQTTMessage

from wattherd.common.mqtt import MqttClient
from wattherd.errors import UserError
from wattherd.mqtt.caps import WHO, own_caps, parse_cap
from wattherd.mqtt.discovery import AVAILABILITY, SET_CAP, STATE, discovery_messages
from wattherd.mqtt.state import state_message
from wattherd.rpc.control_client import ControlClient
from wattherd.site import Site
from wattherd.site.mqtt import Mqtt
from wattherd.store.totals import read_totals
from wattherd_scheduler.api.jobs import JobError
from wattherd_scheduler.util.worker import Worker

TURN_SECONDS, RETRY_SECONDS = 0.5, 10.0
MAX_STATE_SECONDS = 10.0
"""The state is sent once a sample, and at least this often, since it is not retained."""
log = logging.getLogger(__name__)


class Connection:
    """One client of the broker. Its callbacks only note what came, for the bridge's thread."""

    def __init__(self, site: Site, table: Mqtt) -> None:
        self.table = table
        self.commands: deque[bytes] = deque(maxlen=1)
        """The last cap that was asked for. Of a flood, only the newest counts."""
        self._retained: dict[str, str] = {}
        self._is_new = threading.Event()
        self._is_subscribed = False
        self._problem = ""
        credentials = table.credentials(site.path, "[mqtt]")
        self._client = MqttClient(table.url, *credentials, on_ready=self._subscribe, on_problem=self._report)
        self._client.will_set(table.topic(AVAILABILITY), "offline", qos=1, retain=True)
        self._client.on_message = lambda _client, _data, message: self._receive(message)
        self._client.start()

    def retain(self, messages: Mapping[str, str]) -> None:
        """Publish those of the messages that the broker does not have yet.

        They wait for the subscription, or a cap that is sent in answer to them would be lost.
        """
        if not self._is_subscribed:
            return
        if self._is_new.is_set():
            self._is_new.clear()
            self._retained = {}
        for topic, payload in messages.items():
            if self._retained.get(topic) != payload and not self._client.publish(topic, payload, retain=True).rc:
                self._retained[topic] = payload

    def publish(self, topic: str, payload: str) -> None:
        self._client.publish(topic, payload)

    def withdraw(self) -> None:
        """Remove all that is retained, so that Home Assistant forgets the entities."""
        self.retain(dict.fromkeys(self._retained, ""))

    def close(self) -> None:
        self._client.close()

    def _subscribe(self) -> None:
        if self._problem:
            log.info("The MQTT broker answers again.")
        self._problem = ""
        self._client.subscribe([(self.table.topic(SET_CAP), 1), (f"{self.table.discovery_prefix}/status", 0)])
        self._is_new.set()
        self._is_subscribed = True

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("[mqtt]: %s. Control goes on.", problem)
        self._problem, self._is_subscribed = problem, False

    def _receive(self, message: MQTTMessage) -> None:
        if message.topic != self.table.topic(SET_CAP):
            self._is_new.set()  # Home Assistant has started
        elif not message.retain and message.payload:  # a retained cap would come back at each connection, for ever
            self.commands.append(bytes(message.payload))


class MqttBridge:
    """Follows the site file's [mqtt] table: publishes the discovery and the state, and carries out caps."""

    def __init__(self, host: ControlClient) -> None:
        self._host = host
        self._connection: Connection | None = None
        self._next_state = -math.inf
        self._warning = ""
        self._worker = Worker("mqtt", self._turn, TURN_SECONDS, retry=RETRY_SECONDS, on_stop=self._disconnect)

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._worker.stop(timeout=1)

    def _turn(self) -> None:
        site = self._host.site
        try:
            if connection := self._connect(site):
                if connection.commands:
                    self._obey(connection.commands.pop(), connection.table)
                self._publish(connection, site)
        except UserError as error:
            if str(error) != self._warning:
                log.warning("[mqtt]: %s", error)
            self._warning = str(error)

    def _connect(self, site: Site) -> Connection | None:
        old, new = self._connection, site.mqtt
        if old and old.table != new:
            is_same_device = new and (new.id, new.discovery_prefix) == (old.table.id, old.table.discovery_prefix)
            self._disconnect(withdraw=not is_same_device)
        if new and not self._connection:
            self._connection = Connection(site, new)
        return self._connection

    def _disconnect(self, withdraw: bool = False) -> None:
        connection, self._connection = self._connection, None
        if connection:
            if withdraw:
                connection.withdraw()
            else:
                connection.retain({connection.table.topic(AVAILABILITY): "offline"})
            connection.close()

    def _obey(self, payload: bytes, table: Mqtt) -> None:
        """Put a cap in place of the last one. The new one comes first, so that the draw is never free between."""
        if not table.allow_cap:
            raise UserError("a cap was asked for, and is not allowed; to allow it, add allow_cap = true")
        cap, earlier = parse_cap(payload, table, self._host.now()), own_caps(self._host.snapshot())
        if cap:
            self._host.add_override(cap)
        for each in earlier:
            with contextlib.suppress(UserError):  # it has just run out
                self._host.end_override(each.id, WHO)
        self._next_state, self._warning = -math.inf, ""

    def _publish(self, connection: Connection, site: Site) -> None:
        table, is_healthy = connection.table, self._host.healthy()
        configs = discovery_messages(site, table)
        retained = {topic: json.dumps(config) if config else "" for topic, config in configs.items()}
        connection.retain({**retained, table.topic(AVAILABILITY): "online" if is_healthy else "offline"})
        if is_healthy and time.monotonic() >= self._next_state:
            self._next_state = time.monotonic() + min(site.settings.sample_seconds, MAX_STATE_SECONDS)
            tasks: Mapping[str, int] = {}
            with contextlib.suppress(UserError, JobError):
                tasks = self._host.jobs.counts()
            state = state_message(site, self._host.snapshot(), read_totals(self._host.data), tasks)
            connection.publish(table.topic(STATE), json.dumps(state))
