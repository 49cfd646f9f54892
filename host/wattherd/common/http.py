"""One HTTP request to a meter, a price feed or a webhook, with limits on its time and on the reply's size.

No redirect is followed, and no proxy is used unless the caller asks, so a secret goes nowhere else. Certificates are
checked against the system's store. httpx is imported at the first request, because it would slow every command's start.
"""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from wattherd import __version__

if TYPE_CHECKING:
    import httpx


class HttpError(Exception):
    """No usable reply came. The message is the cause, and never repeats the URL, which may hold a secret."""


class HttpTimeout(HttpError):
    """The request did not end before its deadline."""


class HttpUnreachable(HttpError):
    """The name was not found, the connection was refused or the certificate was rejected."""


class ReplyTooLarge(HttpError):
    """The reply's body is larger than the caller allows."""


class UnsupportedLogin(HttpError):
    """The server's Digest challenge is malformed, or names an unknown algorithm."""


class HttpReply(NamedTuple):
    status: int
    body: bytes
    """The body of a reply with a 2xx status. That of any other reply is not read."""


def preload() -> None:
    """Import what a request needs, so that a meter's first reading is not late."""
    import httpcore  # noqa: F401
    import httpx  # noqa: F401


def fetch(
    url: str,
    *,
    timeout: float,
    max_bytes: int | None,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    login: tuple[str, str] | None = None,
    use_proxy: bool = False,
) -> HttpReply:
    """GET the URL, or POST `body` to it, and return the reply whatever its status. Raise `HttpError` if none comes.

    `timeout` is in seconds, for the whole exchange. If `max_bytes` is None, only the status is read. `login` is a user
    and a password, which are sent only if the server asks, by Basic or Digest. With `use_proxy`, the request goes
    through the environment's proxy, unless it is for this machine.
    """
    import httpx

    headers = {"User-Agent": f"wattherd/{__version__}", "Accept-Encoding": "identity", **(headers or {})}
    deadline = _Deadline(timeout)
    try:
        request = httpx.Request("GET" if body is None else "POST", url, headers=headers, content=body)
        proxy = _proxy_for(request.url) if use_proxy else None
        response, content = _send(request, deadline, max_bytes, proxy)
        if response.status_code == 401 and login:
            response, content = _send(_log_in(request, response, login), deadline, max_bytes, proxy)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        if deadline.has_passed or isinstance(error, httpx.TimeoutException):
            raise deadline.error() from None
        if isinstance(error, httpx.ConnectError):
            raise HttpUnreachable(getattr(_root_cause(error), "strerror", None) or "no connection") from None
        if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
            raise HttpError("the reply broke off, or is not HTTP") from None
        raise HttpError("the address or a header is not valid") from None
    if deadline.has_passed:  # a reply of unstated length looks whole when it is cut off
        raise deadline.error()
    return HttpReply(response.status_code, content)


def _proxy_for(url: "httpx.URL") -> str | None:
    import urllib.request

    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    if proxy.startswith("socks"):
        raise HttpError(f"{url.scheme}_proxy names a SOCKS proxy, which is not supported")
    return proxy if "://" in proxy else f"http://{proxy}"


def _send(
    request: "httpx.Request", deadline: "_Deadline", max_bytes: int | None, proxy: str | None
) -> tuple["httpx.Response", bytes]:
    """Send the request by a bare transport, since `httpx.Client` logs URLs and reads a 401's body without limit."""
    import httpx

    # Loading the system's certificates takes longer than a whole plain request.
    tls = ssl.create_default_context() if request.url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    request.extensions = {"timeout": httpx.Timeout(deadline.seconds_left).as_dict(), "trace": deadline.watch}
    content = bytearray()
    with (
        contextlib.closing(deadline),
        httpx.HTTPTransport(verify=tls, proxy=proxy) as transport,
        contextlib.closing(transport.handle_request(request)) as reply,
    ):
        if max_bytes is not None and reply.is_success:
            for chunk in reply.iter_raw():
                content += chunk
                if len(content) > max_bytes:
                    raise ReplyTooLarge(f"the reply is larger than {max_bytes / 10**6:g} MB, the limit")
    reply.request = request
    return reply, bytes(content)


def _log_in(request: "httpx.Request", challenge: "httpx.Response", login: tuple[str, str]) -> "httpx.Request":
    """Return the request with the credentials that the server's challenge asks for."""
    import httpx

    if not any(each.lower().startswith("digest ") for each in challenge.headers.get_list("WWW-Authenticate")):
        return next(httpx.BasicAuth(*login).auth_flow(request))
    flow = httpx.DigestAuth(*login).auth_flow(request)
    next(flow)
    try:
        return flow.send(challenge)
    except (httpx.ProtocolError, KeyError, ValueError, NotImplementedError):
        raise UnsupportedLogin("the server asks for a kind of Digest login that is not supported") from None


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


class _Deadline:
    """Shuts a request's connections down when its time is up.

    httpx times each read alone, so a server that sends a byte now and then would hold a request for ever.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds
        self._cleanup = contextlib.ExitStack()

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def seconds_left(self) -> float:
        return max(self._end - time.monotonic(), 0.001)

    def error(self) -> HttpTimeout:
        return HttpTimeout(f"no answer within {self._seconds:g} s")

    def watch(self, event: str, info: Mapping[str, Any]) -> None:
        """Start a timer on each new connection. httpcore calls this at every stage of a request."""
        if event == "connection.connect_tcp.complete":
            # TLS takes the socket object over, so the timer needs a duplicate.
            connection = self._cleanup.enter_context(info["return_value"].get_extra_info("socket").dup())
            timer = threading.Timer(self.seconds_left, _shut_down, [connection])
            timer.daemon = True
            timer.start()
            self._cleanup.callback(timer.join)
            self._cleanup.callback(timer.cancel)

    def close(self) -> None:
        """Let go of the connection so far. The deadline still holds for the next."""
        self._cleanup.close()


def _shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
