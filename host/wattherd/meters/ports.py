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
    """Open a serial device, or one of pyserial's URLs such as socket://host:port."""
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
    """Keeps one port for each key, opened for its first user and closed after its last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ports: dict[Hashable, tuple[T, int]] = {}

    def acquire(self, key: Hashable, opener: Callable[[], T]) -> T:
        with self._lock:
            port, users = self._ports.get(key) or (opener(), 0)
            self._ports[key] = port, users + 1
            return port

    def release(self, key: Hashable) -> None:
        with self._lock:
            port, users = self._ports.pop(key)
            if users > 1:
                self._ports[key] = port, users - 1
                return
        port.close()
