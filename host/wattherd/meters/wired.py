"""Meters on a serial port or its TCP bridge: Modbus meters, which are asked, and P1 and S0 meters, which send.

Meters on one wire share its port. The codecs are those of the firmware, in `wattherd_firmware.meters`.
"""

import contextlib
import errno
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import serial

from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import explain, now_ms
from wattherd.meters.wiring import wire_config
from wattherd.site import Site, meters
from wattherd_firmware.meters.bus import REST_MS, TIMEOUT_MS, gap_ms
from wattherd_firmware.meters.common import MissingReading
from wattherd_firmware.meters.modbus import MAX_FRAME_BYTES, CounterQuery, PowerQuery, RegisterQuery
from wattherd_firmware.meters.p1 import TelegramAverage, TelegramSplitter
from wattherd_firmware.meters.s0 import S0Reader
from wattherd_firmware.meters.silence import SilenceDetector

TCP_TIMEOUT_MS = 2000
LOCK_SECONDS = 30
RETRY_SECONDS = 1.0
# A connection whose other end has lost its power never says so. So a port that falls silent is opened again.
MIN_SILENCE_MS, FIRST_SILENCE_MS = 30_000, 75_000
# A pulse that pulls RX low for 30 ms or more reads as one byte at this speed.
S0_LINE = {"baud": 300, "bits": 8, "parity": "N", "stop_bits": 1}
if sys.platform == "win32":
    PORT_ERRORS = (OSError, ValueError)
else:
    import termios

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


class RtuWire:
    """A serial line, which is opened at the first request and again after an error."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.lock = threading.Lock()
        self._config = config
        self._port: serial.Serial | None = None
        self._quiet_until = 0.0

    def ask(self, query: RegisterQuery, timeout_ms: int | None) -> float:
        time.sleep(max(self._quiet_until - time.monotonic(), 0))
        rest = REST_MS
        try:
            value = self._exchange(query, time.monotonic() + (timeout_ms or TIMEOUT_MS) / 1000)
            rest = gap_ms(self._config["baud"])
            return value
        except PORT_ERRORS as error:
            self.close()
            raise port_error(self._config["port"], error) from None
        finally:
            self._quiet_until = time.monotonic() + rest / 1000

    def _exchange(self, query: RegisterQuery, deadline: float) -> float:
        self._port = port = self._port or open_port(self._config["port"], self._config, 0.02)
        port.reset_input_buffer()
        port.write(query.rtu_request)
        received = b""
        while True:
            late = time.monotonic() > deadline
            received = (received + port.read(MAX_FRAME_BYTES))[-MAX_FRAME_BYTES:]
            if (value := query.rtu_value(received)) is not None:
                return value
            if late:
                raise MissingReading(query.rtu_cause(received))

    def close(self) -> None:
        port, self._port = self._port, None
        if port:
            with contextlib.suppress(*PORT_ERRORS):
                port.close()


class TcpWire:
    """A Modbus TCP connection. Any failure drops it, so that no late reply can pass for the next."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.lock = threading.Lock()
        self._address: tuple[str, int] = tuple(config["address"])
        self._socket: socket.socket | None = None
        self._transaction = 0

    def ask(self, query: RegisterQuery, timeout_ms: int | None) -> float:
        deadline = time.monotonic() + (timeout_ms or TCP_TIMEOUT_MS) / 1000
        try:
            if self._socket:
                with contextlib.suppress(ConnectionError):  # gateways hang up on an idle connection
                    return self._exchange(self._socket, query, deadline)
                self.close()
            self._socket = socket.create_connection(self._address, max(deadline - time.monotonic(), 0.001))
            return self._exchange(self._socket, query, deadline)
        except MissingReading:
            self.close()
            raise
        except OSError as error:
            self.close()
            where = ":".join(map(str, self._address))
            cure = "check address, and that Modbus TCP is switched on"
            raise NoReading(f"{where} cannot be reached ({error.strerror or error}); {cure}") from None

    def _exchange(self, connection: socket.socket, query: RegisterQuery, deadline: float) -> float:
        self._transaction = (self._transaction + 1) & 0xFFFF
        received = b""
        with contextlib.suppress(TimeoutError):
            connection.sendall(query.tcp_request(self._transaction))
            while (left := deadline - time.monotonic()) > 0 and len(received) < 10 * MAX_FRAME_BYTES:
                connection.settimeout(left)
                if not (data := connection.recv(MAX_FRAME_BYTES)):
                    raise ConnectionResetError("it hung up")
                received += data
                if (value := query.tcp_value(received, self._transaction)) is not None:
                    return value
        raise MissingReading("no-reply")

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


_wires: SharedPorts[RtuWire | TcpWire] = SharedPorts()


class ModbusLink:
    """One meter's way to its wire, which it joins at the first request."""

    def __init__(self, spec: meters.Meter) -> None:
        self.config = wire_config(spec)
        self._key = spec.address or (os.path.realpath(str(spec.port)), *spec.line.values())
        self._wire: RtuWire | TcpWire | None = None

    def ask(self, query: RegisterQuery) -> float:
        """Return the query's value. Raise `MissingReading` for the meter's faults, and `NoReading` for the wire's."""
        kind = TcpWire if "address" in self.config else RtuWire
        self._wire = wire = self._wire or _wires.acquire(self._key, lambda: kind(self.config))
        if not wire.lock.acquire(timeout=LOCK_SECONDS):
            raise NoReading("other meters keep the wire busy; mend those that do not answer")
        try:
            return wire.ask(query, self.config.get("timeout_ms"))
        finally:
            wire.lock.release()

    def close(self) -> None:
        if self._wire:
            self._wire = None
            _wires.release(self._key)


class ModbusMeter:
    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self._link = ModbusLink(spec)
        self._query = PowerQuery(self._link.config)
        self._counter = CounterQuery(self._link.config) if "counter" in self._link.config else None
        self.energy_wh: float | None = None

    def read(self) -> float:
        try:
            watts = self._link.ask(self._query)
        except MissingReading as missing:
            raise explain(missing) from None
        self.energy_wh = self._read_counter()
        return watts

    def _read_counter(self) -> float | None:
        if self._counter and self._counter.due():
            try:
                return self._link.ask(self._counter) / 1000
            except (MissingReading, NoReading):
                self._counter.failed()
        return None

    def close(self) -> None:
        self._link.close()


class PortReader:
    """Reads a port in a thread, hands what comes to its listeners, and opens the port again after an error."""

    def __init__(self, name: str, line: Mapping[str, Any], chunk: int) -> None:
        self.lock = threading.Lock()
        self.listeners: list[Callable[[bytes], None]] = []
        self.error: str | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(name, line, chunk), name=name, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _run(self, name: str, line: Mapping[str, Any], chunk: int) -> None:
        silence = SilenceDetector(None, MIN_SILENCE_MS, FIRST_SILENCE_MS)
        while not self._closed.is_set():
            try:
                with open_port(name, line, 0.2) as port:
                    self.error, heard = None, now_ms()
                    while not self._closed.is_set() and now_ms() - heard < silence.limit_ms:
                        if data := port.read(chunk):
                            heard = now_ms()
                            silence.heard(heard)
                            with self.lock:
                                for listener in self.listeners:
                                    listener(data)
            except PORT_ERRORS as error:
                self.error = str(port_error(name, error))
                self._closed.wait(RETRY_SECONDS)


_streams: SharedPorts[PortReader] = SharedPorts()


class StreamMeter:
    """A meter on a stream, which it joins at its first read. The three phases of a P1 port share one."""

    def __init__(self, name: str, line: Mapping[str, Any], chunk: int) -> None:
        self._key = (name, *line.values())
        self._open = lambda: PortReader(name, line, chunk)
        self._stream: PortReader | None = None
        self.energy_wh: float | None = None

    def hear(self, data: bytes) -> None:
        raise NotImplementedError

    def watts(self, now: int) -> float | None:
        raise NotImplementedError

    def read(self) -> float | None:
        joining = self._stream is None
        self._stream = stream = self._stream or _streams.acquire(self._key, self._open)
        with stream.lock:
            if joining:
                stream.listeners.append(self.hear)
            try:
                watts = self.watts(now_ms())
            except MissingReading as missing:
                raise NoReading(stream.error) if stream.error else explain(missing) from None
        if stream.error:
            raise NoReading(stream.error)
        return watts

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            with stream.lock:
                stream.listeners.remove(self.hear)
            _streams.release(self._key)


class P1Meter(StreamMeter):
    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec.port or f"socket://{spec.address}", spec.line, 4096)
        self._telegrams, self._average = TelegramSplitter(), TelegramAverage(wire_config(spec))

    def hear(self, data: bytes) -> None:
        self._average.hear(self._telegrams.feed(data), now_ms())

    def watts(self, now: int) -> float | None:
        energy_mwh = self._average.energy_mwh
        self.energy_wh = None if energy_mwh is None else energy_mwh / 1000
        return self._average.watts(now)


class S0Meter(StreamMeter):
    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(str(spec.port), S0_LINE, 1)
        self._reader = S0Reader(wire_config(spec), 0)

    def hear(self, data: bytes) -> None:
        self._reader.pulse(now_ms())

    def watts(self, now: int) -> float:
        return self._reader.watts(now)
