"""A device's web server."""

from urllib.parse import quote, urlsplit

from wattherd.common import http
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MOST_BYTES, parse_json

TIMEOUT_SECONDS = 3.0
_CURES = {
    401: "check user, and the secret that secret_env or secret_file names",
    403: "check the secret, and that the device's local API is switched on",
}


class Endpoint:
    """A device's web server. With a user, the secret is a password (Basic or Digest); without, a bearer token."""

    def __init__(self, url: str, timeout: float | None, user: str | None = None, secret: str | None = None) -> None:
        self._url = urlsplit(url)
        self._timeout = timeout or TIMEOUT_SECONDS
        self._login = (user, secret) if user and secret else None
        self._headers = {"Accept": "application/json"}
        if secret and not user:
            self._headers["Authorization"] = f"Bearer {secret}"

    def json(self, path: str = "") -> object:
        """Return the parsed reply at `path` below the URL, or at the URL itself."""
        reply = self._get(path)
        if reply.status != 200:
            cure = _CURES.get(reply.status, "check the device" if reply.status >= 500 else "check url")
            raise NoReading(f"{self._url.netloc} answers with HTTP {reply.status}; {cure}")
        return parse_json(reply.body)

    def _get(self, path: str) -> http.HttpReply:
        parts, where = self._url, self._url.netloc
        target = parts.path.rstrip("/") + path if path else parts._replace(scheme="", netloc="", fragment="").geturl()
        url = f"{parts.scheme}://{where}" + quote(target, safe="%/?&=:;,@+*!$'()[]")
        try:
            return http.fetch(
                url, timeout=self._timeout, max_bytes=MOST_BYTES, headers=self._headers, login=self._login
            )
        except http.HttpTimeout:
            cure = "check that it is on and on the network"
            raise NoReading(f"{where} did not answer within {self._timeout:g} s; {cure}") from None
        except http.Unreachable as error:
            raise NoReading(f"{where} cannot be reached ({error}); check url, and that the device is on") from None
        except http.HttpError as error:
            raise NoReading(f"{where}: {error}; check url") from None
