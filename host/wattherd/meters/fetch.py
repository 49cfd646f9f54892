"""One GET from a device, with a deadline on the whole of it."""

import base64
import contextlib
import hashlib
import http.client
import secrets
import socket
import threading
import time
from urllib.parse import quote, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MOST_BYTES, parse_json

TIMEOUT_SECONDS = 3.0
_HASHES = {"MD5": hashlib.md5, "SHA-256": hashlib.sha256}
_CURES = {
    401: "check user, and the secret that secret_env or secret_file names",
    403: "check the secret, and that the device's local API is switched on",
}


class Endpoint:
    """A device's web server. With a user, the secret is a password (Basic or Digest); without, a bearer token.

    No proxy is used and no redirect is followed, so that a secret goes nowhere else.
    """

    def __init__(self, url: str, timeout: float | None, user: str | None = None, secret: str | None = None) -> None:
        self._parts = urlsplit(url)
        self._timeout = timeout or TIMEOUT_SECONDS
        self._user, self._secret = user, secret

    def json(self, path: str = "") -> object:
        """The reply at `path` below the URL, or at the URL itself."""
        parts = self._parts
        own = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = quote(parts.path.rstrip("/") + path if path else own, safe="%/?&=:;,@+*!$'()[]")
        deadline = time.monotonic() + self._timeout
        bearer = f"Bearer {self._secret}" if self._secret and not self._user else None
        status, challenge, body = self._get(target, bearer, deadline)
        if status == 401 and self._user and self._secret:
            status, _, body = self._get(target, self._answer(challenge, target), deadline)
        if status != 200:
            cure = _CURES.get(status, "check the device" if status >= 500 else "check url")
            raise NoReading(f"{parts.netloc} answers with HTTP {status}; {cure}")
        return parse_json(body)

    def _get(self, target: str, authorization: str | None, deadline: float) -> tuple[int, str, bytes]:
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(self._parts.netloc, timeout=max(deadline - time.monotonic(), 0.001))
        headers = {"Accept": "application/json"} | ({"Authorization": authorization} if authorization else {})
        try:
            with contextlib.closing(connection):
                connection.connect()
                cutter = threading.Timer(deadline - time.monotonic(), _cut, [connection.sock])
                cutter.daemon = True
                cutter.start()
                try:
                    connection.request("GET", target, headers=headers)
                    with connection.getresponse() as reply:
                        body = reply.read(MOST_BYTES + 1)
                finally:
                    cutter.cancel()
            if time.monotonic() >= deadline:
                raise TimeoutError
            if reply.length and len(body) <= MOST_BYTES:
                raise http.client.IncompleteRead(body)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise NoReading(self._cause(error, deadline)) from None
        if len(body) > MOST_BYTES:
            raise NoReading(f"the reply is larger than {MOST_BYTES // 10**6} MB, the limit; check url")
        return reply.status, reply.getheader("WWW-Authenticate", ""), body

    def _cause(self, error: Exception, deadline: float) -> str:
        where = self._parts.netloc
        if isinstance(error, TimeoutError) or time.monotonic() >= deadline:
            return f"{where} did not answer within {self._timeout:g} s; check that it is on and on the network"
        if isinstance(error, OSError) and error.strerror:
            return f"{where} cannot be reached ({error.strerror}); check url, and that the device is on"
        return f"{where} broke off its reply, or does not speak HTTP; check url"

    def _answer(self, challenge: str, target: str) -> str:
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() != "digest":
            return "Basic " + base64.b64encode(f"{self._user}:{self._secret}".encode()).decode()
        try:
            asked = parse_keqv_list(parse_http_list(rest))
            algorithm = asked.get("algorithm", "MD5")
            realm, nonce, digest = asked["realm"], asked["nonce"], _HASHES[algorithm.upper()]
        except (KeyError, ValueError, IndexError):
            raise NoReading(f"{self._parts.netloc} asks for a kind of Digest login that is not supported") from None

        def hashed(*parts: object) -> str:
            return digest(":".join(map(str, parts)).encode()).hexdigest()

        own = secrets.token_hex(8)
        response = hashed(
            hashed(self._user, realm, self._secret), nonce, "00000001", own, "auth", hashed("GET", target)
        )
        quoted = {"username": self._user, "realm": realm, "nonce": nonce, "uri": target, "cnonce": own}
        quoted |= {"response": response} | ({"opaque": asked["opaque"]} if "opaque" in asked else {})
        fields = ", ".join(f'{key}="{value}"' for key, value in quoted.items())
        return f"Digest {fields}, algorithm={algorithm}, qop=auth, nc=00000001"


def _cut(connection: socket.socket) -> None:
    """Ends a read from a device that sends a byte now and then, and so never trips the socket's own time-out."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
