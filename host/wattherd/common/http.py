"""One HTTP request to a meter, a price feed or a webhook, with limits on its time and on the reply's size.

No redirect is followed, and no proxy is used unless the caller asks, so a secret goes nowhere else. Certificates are
checked against the system's store, unless the caller names others. httpx is imported at the first request, because it
would slow every command's start.
"""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from wattherd import __version__
from wattherd.common.tls import explain_rejection

if TYPE_CHECKING:
    import httpx


class HttpError(Exception):
    """No usable reply came. The message is the cause, and never repeats the URL, which may hold a secret."""


class HttpTimeout(HttpError):
    """The request did not end before its deadline."""


class HttpUnreachable(HttpError):
    """The name was not found, the connection was refused or the certificate was rejected."""


class HttpUntrusted(HttpUnreachable):
    """The server's certificate was rejected."""

    def __init__(self, rejection: ssl.SSLCertVerificationError, host: str, port: int) -> None:
        super().__init__(rejection.strerror)
        self._details = rejection, host, port

    def explain(self) -> str:
        """Return the cause and the cure, for a server whose table takes `ca_file` and `fingerprint`."""
        return explain_rejection(*self._details)


class HttpBrokeOff(HttpError):
    """The server hung up before its reply was whole, or does not speak HTTP."""


class ReplyTooLarge(HttpError):
    """The reply's body is larger than the caller allows."""


class UnsupportedLogin(HttpError):
    """The server's Digest challenge is malformed, or names an unknown algorithm."""


class HttpReply(NamedTuple):
    status: int
    body: bytes
    """The body of a reply with a 2xx status. That of any other reply is not read."""
    headers: Mapping[str, str] = MappingProxyType({})


class Login:
    """A user and a password, which are sent only once the server has asked, by Basic or Digest.

    Later requests answer the same challenge and count its uses, since a small device has few nonces to give out.
    Make one request at a time with it.
    """

    def __init__(self, user: str, password: str) -> None:
        self._pair = user, password
        self._auth: httpx.Auth | None = None

    def sign(self, request: "httpx.Request") -> "httpx.Request":
        """Return the request with an answer to the last challenge, if there has been one."""
        return next(self._auth.auth_flow(request)) if self._auth else request

    def forget(self) -> None:
        """Drop the last challenge. A device counts each use of a dead nonce as a failed login."""
        self._auth = None

    def answer(self, request: "httpx.Request", challenge: "httpx.Response") -> "httpx.Request":
        """Return the request with the credentials that a new challenge asks for."""
        import httpx

        self.forget()
        if not any(each.lower().startswith("digest ") for each in challenge.headers.get_list("WWW-Authenticate")):
            self._auth = httpx.BasicAuth(*self._pair)
            return self.sign(request)
        digest = httpx.DigestAuth(*self._pair)
        flow = digest.auth_flow(request)
        next(flow)
        try:
            signed = flow.send(challenge)
        except (httpx.ProtocolError, KeyError, ValueError, NotImplementedError):
            raise UnsupportedLogin("the server asks for a kind of Digest login that is not supported") from None
        self._auth = digest
        return signed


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
    login: Login | None = None,
    tls: ssl.SSLContext | None = None,
    use_proxy: bool = False,
) -> HttpReply:
    """GET the URL, or POST `body` to it, and return the reply whatever its status. Raise `HttpError` if none comes.

    `timeout` is in seconds, for the whole exchange. If `max_bytes` is None, only the status is read. `tls` has the
    certificates to trust. With `use_proxy`, the request goes through the environment's proxy, unless it is for this
    machine.
    """
    import httpx

    headers = {"User-Agent": f"wattherd/{__version__}", "Accept-Encoding": "identity", **(headers or {})}
    deadline = _Deadline(timeout)
    try:
        request = httpx.Request("GET" if body is None else "POST", url, headers=headers, content=body)
        proxy = _proxy_for(request.url) if use_proxy else None
        response, content = _send(login.sign(request) if login else request, deadline, max_bytes, proxy, tls)
        if response.status_code == 401 and login:
            response, content = _send(login.answer(request, response), deadline, max_bytes, proxy, tls)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        if deadline.has_passed or isinstance(error, httpx.TimeoutException):
            raise deadline.error() from None
        if isinstance(cause := _root_cause(error), ssl.SSLCertVerificationError):
            raise HttpUntrusted(cause, request.url.host, request.url.port or 443) from None
        if isinstance(error, httpx.ConnectError):
            raise HttpUnreachable(getattr(cause, "strerror", None) or "no connection") from None
        if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
            raise HttpBrokeOff("the reply broke off, or is not HTTP") from None
        raise HttpError("the address or a header is not valid") from None
    if deadline.has_passed:  # a reply of unstated length looks whole when it is cut off
        raise deadline.error()
    if login and response.status_code in (401, 429):
        login.forget()
    return HttpReply(response.status_code, content, response.headers)


def _proxy_for(url: "httpx.URL") -> str | None:
    import urllib.request

    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    if proxy.startswith("socks"):
        raise HttpError(f"{url.scheme}_proxy names a SOCKS proxy, which is not supported")
    return proxy if "://" in proxy else f"http://{proxy}"


def _send(
    request: "httpx.Request",
    deadline: "_Deadline",
    max_bytes: int | None,
    proxy: str | None,
    tls: ssl.SSLContext | None,
) -> tuple["httpx.Response", bytes]:
    """Send the request by a bare transport, since `httpx.Client` logs URLs and reads a 401's body without limit."""
    import httpx

    if tls is None:  # loading the system's certificates takes longer than a whole plain request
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
