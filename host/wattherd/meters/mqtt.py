"""A meter that publishes to an MQTT broker."""

import threading

from paho.mqtt.client import MQTTMessage

from wattherd.common.formatting import duration
from wattherd.common.mqtt import MqttClient
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import Converter, NoSuchField, now_ms, parse_json, pick, read_credentials, stale_ms
from wattherd.site import Site, meters
from wattherd_firmware.meters.silence import SilenceDetector

# The shortest silence that is an error, and the limit while the device's interval is not known.
MIN_SILENCE_MS, FIRST_SILENCE_MS = 15_000, 150_000


class MqttMeter:
    """Gives each message's value once.

    A retained message is of unknown age, and is passed over. So is JSON without the field, since one topic may carry
    messages about several things.
    """

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self._spec = spec
        self._converter = Converter(spec)
        self._lock = threading.Lock()
        self._unread: float | NoReading | None = None
        self._passed_over: NoSuchField | None = None
        """What was wrong with the last message, if none since has had the field."""
        self._silence = SilenceDetector(stale_ms(spec), MIN_SILENCE_MS, FIRST_SILENCE_MS)
        self._started = False
        self.energy_wh: float | None = None
        self._client = MqttClient(
            str(spec.url), *read_credentials(spec, site), on_ready=self._subscribe, on_problem=self._note_problem
        )
        self._client.on_message = lambda _client, _data, message: self._receive(message)

    def read(self) -> float | None:
        if not self._started:
            self._started = True
            self._client.start()
        with self._lock:
            unread, self._unread = self._unread, None
            self.energy_wh = self._converter.energy_wh
            overdue, stale = self._silence.overdue(now_ms()), duration(self._silence.limit_ms / 1000)
            passed_over = self._passed_over
        if isinstance(unread, NoReading):
            raise unread
        if unread is None and (problem := self._client.problem):
            raise NoReading(problem)
        if unread is None and overdue and passed_over:
            raise NoReading(f"no message on {self._spec.topic} has held the watts for over {stale}: {passed_over}")
        if unread is None and overdue:
            cure = "check topic and the device, or set stale_seconds if it publishes so seldom"
            raise NoReading(f"nothing came on {self._spec.topic} for over {stale}; {cure}")
        return unread

    def close(self) -> None:
        self._client.close()

    def _subscribe(self) -> None:
        self._client.subscribe(str(self._spec.topic))

    def _note_problem(self, problem: str) -> None:
        """Keep the cause for the next read, since the client may have connected again by then."""
        with self._lock:
            self._keep(NoReading(problem))

    def _receive(self, message: MQTTMessage) -> None:
        if message.retain:
            return
        with self._lock:
            try:
                document = parse_json(bytes(message.payload))
            except NoReading as unreadable:
                self._keep(unreadable)
                return
            try:
                self._unread = self._converter.to_watts(pick(document, self._spec.field))
            except NoSuchField as absent:
                self._passed_over = absent
                if not self._spec.field:
                    self._keep(absent)
                return
            except NoReading as missing:
                self._unread = missing
            self._passed_over = None
            self._silence.heard(now_ms())

    def _keep(self, cause: NoReading) -> None:
        """Keep a cause for the next read, unless watts wait for it."""
        if not isinstance(self._unread, float):
            self._unread = cause
