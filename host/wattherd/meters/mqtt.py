"""A meter that publishes to an MQTT broker."""

import threading
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from wattherd.common.formatting import duration
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MAX_REPLY_BYTES, Converter, now_ms, parse_json, pick, read_secret, stale_ms
from wattherd.site import Site, meters
from wattherd_firmware.meters.silence import SilenceDetector

# The shortest silence that is an error, and the limit while the device's interval is not known.
MIN_SILENCE_MS, FIRST_SILENCE_MS = 15_000, 150_000


class MqttMeter:
    """Gives each message's value once. A retained message is of unknown age, and is passed over."""

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self._spec, self._url = spec, urlsplit(str(spec.url))
        self._converter = Converter(spec)
        self._lock = threading.Lock()
        self._unread: float | NoReading | None = None
        self._error: str | None = None
        self._silence = SilenceDetector(stale_ms(spec), MIN_SILENCE_MS, FIRST_SILENCE_MS)
        self._started = False
        self.energy_wh: float | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        password = read_secret(spec, site)
        if spec.user or password:
            client.username_pw_set(spec.user or "", password)
        if self._url.scheme == "mqtts":
            client.tls_set()
        client.reconnect_delay_set(1, 10)
        client.on_connect = lambda _client, _data, _flags, reason, _properties: self._connected(reason)
        client.on_connect_fail = lambda *_: self._fail(
            "cannot be reached; check url, and its certificate if it has one"
        )
        client.on_disconnect = lambda *_: None if self._error else self._fail("hung up; check that it is running")
        client.on_message = lambda _client, _data, message: self._receive(message)

    def read(self) -> float | None:
        if not self._started:
            self._started = True
            port = self._url.port or (8883 if self._url.scheme == "mqtts" else 1883)
            self._client.connect_async(str(self._url.hostname), port, keepalive=15)
            self._client.loop_start()
        with self._lock:
            unread, self._unread = self._unread, None
            self.energy_wh = self._converter.energy_wh
            overdue, stale = self._silence.overdue(now_ms()), self._silence.limit_ms / 1000
        if isinstance(unread, NoReading):
            raise unread
        if unread is None and self._error:
            raise NoReading(self._error)
        if unread is None and overdue:
            cure = "check topic and the device, or set stale_seconds if it publishes so seldom"
            raise NoReading(f"nothing came on {self._spec.topic} for over {duration(stale)}; {cure}")
        return unread

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _fail(self, what: str) -> None:
        self._error = f"the broker {self._url.netloc} {what}"

    def _connected(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            self._fail(f"refuses us ({reason}); check user, and the secret that secret_env or secret_file names")
        else:
            self._error = None
            self._client.subscribe(str(self._spec.topic))

    def _receive(self, message: MQTTMessage) -> None:
        if message.retain:
            return
        with self._lock:
            self._silence.heard(now_ms())
            try:
                if len(message.payload) > MAX_REPLY_BYTES:
                    raise NoReading(f"the message is larger than {MAX_REPLY_BYTES // 10**6} MB, the limit; check topic")
                self._unread = self._converter.to_watts(pick(parse_json(bytes(message.payload)), self._spec.field))
            except NoReading as missing:
                self._unread = missing
