"""Calls from the web process into the control process, and notifications the other way.

The two ends are a socket pair made before the fork, so only this program's own pickles cross it.
"""

import contextlib
import copyreg
import itertools
import logging
import pickle
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from multiprocessing.connection import Connection
from types import MappingProxyType
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import JobError

NOTIFICATION = 0
"""A reply with this id answers no request."""
P = ParamSpec("P")
R = TypeVar("R")
Incoming = TypeVar("Incoming")
log = logging.getLogger(__name__)
copyreg.pickle(MappingProxyType, lambda mapping: (dict, (dict(mapping),)))  # type: ignore[arg-type,return-value]


class ControlUnavailable(UserError):
    """The control process, or its loop, did not answer in time."""


class _Request(NamedTuple):
    id: int
    method: str
    args: tuple[object, ...]
    kwargs: Mapping[str, object]


class _Reply(NamedTuple):
    id: int
    result: object = None
    error: Exception | None = None


class _Endpoint(Generic[Incoming]):
    def __init__(self, connection: Connection, receive: Callable[[Incoming], None]) -> None:
        self._connection, self._send_lock = connection, threading.Lock()
        self.closed = threading.Event()
        """It is set when the other process has ended."""
        threading.Thread(target=self._read, args=(receive,), name="rpc reader", daemon=True).start()

    def _send(self, message: _Request | _Reply) -> None:
        packed = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._send_lock, contextlib.suppress(OSError):
            self._connection.send_bytes(packed)

    def _read(self, receive: Callable[[Incoming], None]) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    receive(self._connection.recv())
        finally:
            self.closed.set()


class RpcServer(_Endpoint[_Request]):
    """Calls the methods of `service`, each on a thread of its own, so that a long call delays no other."""

    def __init__(self, connection: Connection, service: object) -> None:
        self._service = service
        super().__init__(connection, self._receive)

    def notify(self, notification: object) -> None:
        """Send the client something that it did not ask for. This waits while the client does not read."""
        self._send(_Reply(NOTIFICATION, notification))

    def _receive(self, request: _Request) -> None:
        threading.Thread(target=self._answer, args=(request,), name="rpc call", daemon=True).start()

    def _answer(self, request: _Request) -> None:
        try:
            self._send(_Reply(request.id, getattr(self._service, request.method)(*request.args, **request.kwargs)))
        except (JobError, ControlUnavailable) as error:
            self._send(_Reply(request.id, error=error))
        except UserError as error:  # a subclass with arguments of its own may not survive pickling
            self._send(_Reply(request.id, error=UserError(str(error))))
        except Exception as error:
            log.exception("the call %s failed", request.method)
            failure = RuntimeError(f"{request.method} failed in the control process: {error!r}")
            self._send(_Reply(request.id, error=failure))


class RpcClient(_Endpoint[_Reply]):
    """The base of a service's proxy, which declares each of its methods with `remote`."""

    def __init__(self, connection: Connection, timeout: float, on_notify: Callable[[Any], None] | None = None) -> None:
        self._timeout, self._on_notify = timeout, on_notify
        self._ids = itertools.count(NOTIFICATION + 1)
        self._waiting: dict[int, Future[Any]] = {}
        super().__init__(connection, self._receive)

    def _call(self, method: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Any:
        """Return the call's result. Every notification that was sent before it has been handled by then."""
        id = next(self._ids)
        answer = self._waiting[id] = Future()
        try:
            self._send(_Request(id, method, args, kwargs))
            return answer.result(0 if self.closed.is_set() else self._timeout)
        except TimeoutError:
            raise ControlUnavailable("the control process does not answer; see the host's log, and try again") from None
        finally:
            del self._waiting[id]

    def _receive(self, reply: _Reply) -> None:
        if reply.id == NOTIFICATION and self._on_notify:
            self._on_notify(reply.result)
        elif answer := self._waiting.get(reply.id):
            if reply.error is None:
                answer.set_result(reply.result)
            else:
                answer.set_exception(reply.error)


def remote(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[RpcClient, P], R]:
    """Return a method for an `RpcClient` that has the signature of a service's method, and calls that one."""

    def call(client: RpcClient, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = client._call(method.__name__, args, kwargs)
        return result

    return call
