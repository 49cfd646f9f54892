"""A client of an MQTT broker, which keeps itself connected and refuses a large message before it reads it."""

import ssl
from collections.abc import Callable
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from wattherd.common.tls import explain_rejection

MAX_MESSAGE_BYTES = 1_000_000
KEEPALIVE_SECONDS = 15


class MqttClient(Client):
    """paho's client, set up from a URL. Set `on_message` and any will, and then call `start`.

    `on_ready` is called after each connection, and is the place to subscribe. `on_problem` is called with the cause
    and its cure whenever a connection fails or ends. Both run in the client's thread.
    """

    def __init__(
        self,
        url: str,
        user: str | None = None,
        secret: str | None = None,
        tls: ssl.SSLContext | None = None,
        *,
        on_ready: Callable[[], object] = lambda: None,
        on_problem: Callable[[str], object] = lambda _: None,
    ) -> None:
        super().__init__(CallbackAPIVersion.VERSION2)
        self.problem: str | None = None
        """Why the client is not connected, or None if it is, or is making its first try."""
        self._url = urlsplit(url)
        self._on_ready, self._on_problem = on_ready, on_problem
        self._is_closing = False
        if user or secret:
            self.username_pw_set(user or "", secret)
        if self._url.scheme == "mqtts":
            self.tls_set_context(tls)
        self.reconnect_delay_set(1, 10)
        self.on_connect = lambda _client, _data, _flags, reason, _properties: self._answered(reason)
        self.on_disconnect = lambda *_: self._disconnected()

    def start(self) -> None:
        """Connect in a thread, and again whenever the connection is lost. This returns at once."""
        port = self._url.port or (8883 if self._url.scheme == "mqtts" else 1883)
        self.connect_async(str(self._url.hostname), port, keepalive=KEEPALIVE_SECONDS)
        self.loop_start()

    def close(self) -> None:
        self._is_closing = True
        self.disconnect()
        self.loop_stop()

    def reconnect(self) -> MQTTErrorCode:
        """Connect, and note the cause of a failure, which paho's own callback does not give."""
        try:
            return super().reconnect()
        except ssl.SSLCertVerificationError as error:
            self._fail(explain_rejection(error, self.host, self.port))
            raise
        except OSError as error:
            self._fail(f"cannot be reached ({error.strerror or error}); check url, and that it is running")
            raise

    def _sock_recv(self, bufsize: int) -> bytes:
        # paho asks for the whole rest of a packet as soon as its header has given the length.
        if bufsize > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES // 10**6} MB"
            self._fail(f"sent a message larger than {limit}, the limit; check the topic, and clear what is retained")
            raise ConnectionAbortedError
        return super()._sock_recv(bufsize)

    def _answered(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            self._fail(f"refuses us ({reason}); check user, and the secret that secret_env or secret_file names")
        else:
            self.problem = None
            self._on_ready()

    def _disconnected(self) -> None:
        if not self.problem and not self._is_closing:
            self._fail("hung up; check that it is running")

    def _fail(self, what: str) -> None:
        self.problem = f"the broker {self._url.netloc} {what}"
        self._on_problem(self.problem)
