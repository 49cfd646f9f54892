"""Calls from the web process into the control process, and news the other way.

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
from typing import Any

from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import JobError

NEWS = 0
log = logging.getLogger(__name__)
copyreg.pickle(MappingProxyType, lambda mapping: (dict, (dict(mapping),)))  # type: ignore[arg-type,return-value]


class ControlUnavailable(UserError):
    """The control process did not answer."""


class _End:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self.closed = threading.Event()
        threading.Thread(target=self._read, name="link", daemon=True).start()

    def _send(self, *message: object) -> None:
        packed = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending, contextlib.suppress(OSError):
            self._connection.send_bytes(packed)

    def _read(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self._take(*self._connection.recv())
        finally:
            self.closed.set()

    def _take(self, number: int, /, *rest: Any) -> None:
        raise NotImplementedError


class RpcServer(_End):
    """Runs each call on a thread of its own, so that a long one delays no other."""

    def __init__(self, connection: Connection, find: Callable[[str], Callable[..., object]]) -> None:
        self._find = find
        super().__init__(connection)

    def tell(self, news: object) -> None:
        """Waits while the other end does not read."""
        self._send(NEWS, news, None)

    def _take(self, number: int, /, *rest: Any) -> None:
        threading.Thread(target=self._answer, args=(number, *rest), name="call", daemon=True).start()

    def _answer(self, number: int, name: str, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> None:
        try:
            self._send(number, self._find(name)(*arguments, **keywords), None)
        except JobError as error:
            self._send(number, None, error)
        except UserError as error:
            self._send(number, None, error if isinstance(error, ControlUnavailable) else UserError(str(error)))
        except Exception as error:
            log.exception("the call %s failed", name)
            self._send(number, None, RuntimeError(f"{name} failed in the control process: {error!r}"))


class RpcClient(_End):
    def __init__(self, connection: Connection, hear: Callable[[Any], None] | None = None) -> None:
        self._hear = hear
        self._numbers = itertools.count(NEWS + 1)
        self._waiting: dict[int, Future[Any]] = {}
        super().__init__(connection)

    def call(self, name: str, timeout: float, /, *arguments: object, **keywords: object) -> Any:
        """News that was told before the answer has been heard when this returns."""
        number = next(self._numbers)
        answer = self._waiting[number] = Future()
        try:
            self._send(number, name, arguments, keywords)
            return answer.result(0 if self.closed.is_set() else timeout)
        except TimeoutError:
            raise ControlUnavailable("the control process does not answer; see the host's log, and try again") from None
        finally:
            del self._waiting[number]

    def _take(self, number: int, /, *rest: Any) -> None:
        result, error = rest
        if number == NEWS and self._hear:
            self._hear(result)
        elif answer := self._waiting.get(number):
            if error is None:
                answer.set_result(result)
            else:
                answer.set_exception(error)
