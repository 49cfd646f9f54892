"""Serial ports, and how meters share one."""

import errno
import termios
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import serial

from wattherd.meters.interfaces import NoReading

PORT_ERRORS = (OSError, ValueError, termios.error)
_CURES = {
    errno.ENOENT: "there is no such port; plug the adapter in, and look in /dev/serial/by-id",
    errno.EACCES: "this account may not use it; add it to the group dialout",
    errno.EAGAIN: "another program has it open; is wattherd serve running?",
}


def open_port(name: str, line: Mapping[str, Any], timeout: float) -> serial.Serial:
    """A device, or one of pyserial's URLs such as socket://host:port."""
    settings = {"bytesize": line["bits"], "parity": line["parity"], "stopbits": line["stop_bits"]}
    port: serial.Serial = serial.serial_for_url(
        name, line["baud"], **settings, timeout=timeout, write_timeout=2, exclusive=True
    )
    return port


def port_error(name: str, error: Exception) -> NoReading:
    cure = _CURES.get(getattr(error, "errno", None) or 0, f"{error}; check the cable and the name")
    return NoReading(f"{name} cannot be used: {cure}")


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


class SharedPorts(Generic[T]):
    """One of a thing for each key, made for its first user and closed after its last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._things: dict[Hashable, tuple[T, int]] = {}

    def take(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            thing, users = self._things.get(key) or (make(), 0)
            self._things[key] = thing, users + 1
            return thing

    def give_back(self, key: Hashable) -> None:
        with self._lock:
            thing, users = self._things.pop(key)
            if users > 1:
                self._things[key] = thing, users - 1
                return
        thing.close()
