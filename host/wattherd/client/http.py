"""The HTTP client of a running host. It uses the standard library alone, so that commands start at once."""

import http.client
import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from wattherd.errors import UserError
from wattherd_scheduler.util.backoff import backoff_delay

DEFAULT_LISTEN = "127.0.0.1:8080"
DEFAULT_DATA = "wattherd-data"
TOKEN_FILE = "token"
URL_FILE = "url"
TIMEOUT_SECONDS = 30.0
MAX_REPLY_BYTES = 1 << 30

Query = Mapping[str, str | int | float | None]


class HostUnreachable(UserError):
    """The host did not answer. The request may or may not have arrived, and the host may be back soon."""


class HostRefused(UserError):
    """The host answered with an error."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Makes requests to a host. Threads may share it, since each request has its own connection.

    The address is `url`, else WATTHERD_URL, else the one that `serve` left in the data folder. The token is `token`,
    else WATTHERD_TOKEN, else the one in the data folder. The data folder is `data`, else WATTHERD_DATA.

    A host that has never answered is given up at once. One that has answered is tried again for `patience` seconds,
    so that a restart does no harm, and `on_outage` is given a message when that begins.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        data: Path | None = None,
        *,
        patience: float = 0.0,
        on_outage: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.patience, self.on_outage, self._has_answered = patience, on_outage, False
        folder = data or Path(os.environ.get("WATTHERD_DATA") or DEFAULT_DATA)
        url = (url or os.environ.get("WATTHERD_URL") or _first_line(folder / URL_FILE) or DEFAULT_LISTEN).strip()
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            self._address = urlsplit(self.url)
            usable = self._address.scheme in ("http", "https") and self._address.hostname and self._address.port != 0
            (self._address.hostname or "").encode("idna")
        except ValueError:
            usable = False
        if not usable or not _one_word(self.url):
            raise UserError(f"{url[:100]!r} is not a host's address; set WATTHERD_URL to one like http://lab:8080")
        self._folder = folder
        self._token = (token or os.environ.get("WATTHERD_TOKEN") or _first_line(folder / TOKEN_FILE)).strip()
        if self._token and not _one_word(self._token):
            raise UserError("the token holds spaces or odd characters; copy it into WATTHERD_TOKEN again")

    def get(self, path: str, query: Query | None = None, timeout: float = TIMEOUT_SECONDS) -> Any:
        return self.call("GET", path, query=query, timeout=timeout)

    def post(self, path: str, body: object = None, timeout: float = TIMEOUT_SECONDS) -> Any:
        return self.call("POST", path, body={} if body is None else body, timeout=timeout)

    def delete(self, path: str, timeout: float = TIMEOUT_SECONDS) -> Any:
        return self.call("DELETE", path, timeout=timeout)

    def call(
        self, method: str, path: str, body: object = None, query: Query | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> Any:
        """Send `body` as JSON, and return the reply's JSON, or None if it is empty."""
        content = None if body is None else json.dumps(body).encode()
        reply = self.raw(method, path, content, query, timeout, "application/json")
        try:
            return json.loads(reply) if reply else None
        except ValueError:
            raise HostRefused(f"{self.url} does not answer as a wattherd host does; check WATTHERD_URL") from None

    def raw(
        self,
        method: str,
        path: str,
        content: bytes | None = None,
        query: Query | None = None,
        timeout: float = TIMEOUT_SECONDS,
        content_type: str = "application/octet-stream",
    ) -> bytes:
        """Send bytes, and return the reply's. `path` is sent as it is, so quote what users put into it."""
        asked = urlencode({key: value for key, value in (query or {}).items() if value is not None})
        target = self._address.path + path + (f"?{asked}" if asked else "")
        deadline, retries = time.monotonic() + self.patience, 0
        while True:
            try:
                reply = self._request(method, target, content, content_type, timeout)
            except (HostUnreachable, HostRefused) as error:
                is_outage = isinstance(error, HostUnreachable) or error.status == 503
                if not (is_outage and self._has_answered) or time.monotonic() >= deadline:
                    raise
                if not retries:
                    self.on_outage(f"{str(error).partition(';')[0]}; accepted jobs are safe, and this keeps trying")
                time.sleep(max(0.0, min(backoff_delay(retries, 0.05, 2.0), deadline - time.monotonic())))
                retries += 1
            else:
                self._has_answered = True
                return reply

    def _request(self, method: str, target: str, content: bytes | None, content_type: str, timeout: float) -> bytes:
        headers = {"Accept": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        if content is not None:
            headers["Content-Type"] = content_type
        kind = http.client.HTTPSConnection if self._address.scheme == "https" else http.client.HTTPConnection
        connection = kind(self._address.hostname or "", self._address.port, timeout=timeout)
        try:
            connection.request(method, target, content, headers)
            response = connection.getresponse()
            if (response.length or 0) > MAX_REPLY_BYTES:
                raise HostRefused(f"the reply of {self.url} is larger than 1 GiB, the limit")
            reply = response.read(MAX_REPLY_BYTES) if response.length is None else response.read()
        except (OSError, http.client.HTTPException) as error:
            raise self._unreachable(error, timeout) from None
        finally:
            connection.close()
        if response.status >= 300:
            raise self._status_error(response.status, reply)
        return reply

    def _unreachable(self, error: Exception, timeout: float) -> HostUnreachable:
        if isinstance(error, TimeoutError):
            plain = ", or write http:// if no proxy adds TLS" if self._address.scheme == "https" else ""
            return HostUnreachable(f"the host at {self.url} did not answer in {timeout:g} s; see its log{plain}")
        cause = getattr(error, "strerror", None) or "the reply broke off"
        cure = "start it with wattherd serve, or set WATTHERD_URL to its address"
        return HostUnreachable(f"cannot reach a host at {self.url} ({cause}); {cure}")

    def _status_error(self, status: int, reply: bytes) -> UserError:
        if status == 401:
            tried = "refused the token" if self._token else f"needs a token, and {self._folder / TOKEN_FILE} gave none"
            cure = (
                "set WATTHERD_TOKEN to one from the web page or, on the host itself, WATTHERD_DATA to its data folder"
            )
            return HostRefused(f"the host at {self.url} {tried}; {cure}", status)
        try:
            said = str(json.loads(reply)["error"])
        except (ValueError, TypeError, KeyError):
            if status in (502, 503, 504):
                return HostUnreachable(f"the host behind {self.url} does not answer (HTTP {status}); try again")
            said = f"{self.url} answered with HTTP {status}; check that WATTHERD_URL names a wattherd host"
            if status == 413:
                cure = "raise its limit, which is client_max_body_size in nginx"
                said = f"the proxy at {self.url} refuses a request of this size; {cure}"
        return HostRefused("".join(c if c.isprintable() or c == "\n" else " " for c in said[:4000]), status)


def _one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def _first_line(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.readline(4096).strip()
    except OSError:
        return ""
