"""A device's web server, asked for JSON, with the cause and the cure of each way in which that fails."""

import json
import threading
import time
import weakref
from collections.abc import Hashable, Mapping
from urllib.parse import quote, urlsplit

from wattherd.common import http
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import MAX_REPLY_BYTES, excerpt, parse_json
from wattherd.site.access import Credentials

TIMEOUT_SECONDS = 3.0
_CURES = {
    401: "check user, and the secret that secret_env or secret_file names",
    403: "check the secret, and that the device's local API is switched on",
    429: "it is turning logins away for a while; check the secret, and have fewer programs log in to it",
}


class BadStatus(NoReading):
    """The server answered, but not with success."""

    def __init__(self, message: str, status: int, location: str | None) -> None:
        super().__init__(message)
        self.status, self.location = status, location


class Untrusted(NoReading):
    """The server's certificate was rejected."""


class Unreachable(NoReading):
    """No connection was made, or no answer came in time."""


class HungUp(NoReading):
    """The server took the connection, and gave no whole reply."""


class Endpoint:
    """With a user, the secret is a password (Basic or Digest); without, a bearer token.

    Threads take turns, and those that ask for one path at once share a request.
    """

    def __init__(
        self, url: str, timeout: float | None, credentials: Credentials, headers: Mapping[str, str] | None = None
    ) -> None:
        http.preload()
        self._url = urlsplit(url)
        self._timeout = timeout or TIMEOUT_SECONDS
        user, secret, self._tls = credentials
        self._login = http.Login(user, secret) if user and secret else None
        self._headers = {"Accept": "application/json", **(headers or {})}
        if secret and not user:
            self._headers["Authorization"] = f"Bearer {secret}"
        self._lock = threading.Lock()
        self._latest: dict[str, tuple[float, bytes | NoReading]] = {}
        """For each path, when the last request ended, and how."""

    def json(self, path: str = "") -> object:
        """Return the parsed reply at `path` below the URL, or at the URL itself."""
        asked = time.monotonic()
        with self._lock:
            if path not in self._latest or self._latest[path][0] <= asked:
                outcome: bytes | NoReading
                try:
                    outcome = self._request(path)
                except NoReading as missing:
                    outcome = missing
                self._latest[path] = time.monotonic(), outcome
            outcome = self._latest[path][1]
        if isinstance(outcome, NoReading):
            raise outcome
        return parse_json(outcome)

    def post(self, path: str, document: object) -> bytes:
        """Send JSON to `path` below the URL, and return the reply's body."""
        with self._lock:
            return self._request(path, json.dumps(document).encode())

    def _request(self, path: str, body: bytes | None = None) -> bytes:
        reply = self._fetch(path, body)
        if reply.status == 200 or (body and reply.status in (202, 204)):
            return reply.body
        cure = _CURES.get(reply.status, "check the device" if reply.status >= 500 else "check url")
        if location := reply.headers.get("location"):
            cure = _redirect_cure(location)
        raise BadStatus(f"{self._url.netloc} answers with HTTP {reply.status}; {cure}", reply.status, location)

    def _fetch(self, path: str, body: bytes | None) -> http.HttpReply:
        parts, where = self._url, self._url.netloc
        target = parts.path.rstrip("/") + path if path else parts._replace(scheme="", netloc="", fragment="").geturl()
        try:
            return http.fetch(
                f"{parts.scheme}://{where}" + quote(target, safe="%/?&=:;,@+*!$'()[]"),
                timeout=self._timeout,
                max_bytes=MAX_REPLY_BYTES,
                headers=self._headers | ({"Content-Type": "application/json"} if body else {}),
                body=body,
                login=self._login,
                tls=self._tls,
            )
        except http.HttpTimeout:
            cure = "check that it is on and on the network"
            raise Unreachable(f"{where} did not answer within {self._timeout:g} s; {cure}") from None
        except http.HttpUntrusted as error:
            raise Untrusted(f"{where} {error.explain()}") from None
        except http.HttpUnreachable as error:
            raise Unreachable(f"{where} cannot be reached ({error}); check url, and that the device is on") from None
        except http.HttpBrokeOff as error:
            raise HungUp(f"{where}: {error}; check url") from None
        except http.HttpError as error:
            raise NoReading(f"{where}: {error}; check url") from None


def _redirect_cure(location: str) -> str:
    """Name only the server of a redirect, since its path may repeat a password."""
    server = "/".join(location.partition("?")[0].split("/")[:3]) if "://" in location else None
    where = f"to {excerpt(server)}" if server else "to another of its pages"
    return f"it redirects {where}, and no redirect is followed; write that address as url"


_shared: "weakref.WeakValueDictionary[Hashable, Endpoint]" = weakref.WeakValueDictionary()
_sharing = threading.Lock()


def shared_endpoint(key: Hashable, new: Endpoint) -> Endpoint:
    """Return the endpoint that is in use under `key`, or else `new`. Meters on one device so share its login."""
    with _sharing:
        return _shared.setdefault(key, new)
