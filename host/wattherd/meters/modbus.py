"""Modbus meters on a serial port or at a TCP address. Meters on one wire take turns."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Mapping
from typing import Any

import serial

from wattherd.meters.interfaces import NoReading
from wattherd.meters.ports import PORT_ERRORS, SharedPorts, open_port, port_error
from wattherd.meters.values import explain
from wattherd.meters.wiring import wire_config
from wattherd.site import Site, meters
from wattherd_firmware.meters.bus import REST_MS, TIMEOUT_MS, gap_ms
from wattherd_firmware.meters.common import MissingReading
from wattherd_firmware.meters.modbus import MAX_FRAME_BYTES, CounterQuery, PowerQuery, RegisterQuery

TCP_TIMEOUT_MS = 2000
LOCK_SECONDS = 30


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


class ModbusMeter:
    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self._config = wire_config(spec)
        self._query = PowerQuery(self._config)
        self._counter = CounterQuery(self._config) if "counter" in self._config else None
        self.energy_wh: float | None = None
        self._key = spec.address or (os.path.realpath(str(spec.port)), *spec.line.values())
        self._wire: RtuWire | TcpWire | None = None

    def read(self) -> float:
        kind = TcpWire if "address" in self._config else RtuWire
        self._wire = wire = self._wire or _wires.acquire(self._key, lambda: kind(self._config))
        if not wire.lock.acquire(timeout=LOCK_SECONDS):
            raise NoReading("other meters keep the wire busy; mend those that do not answer")
        try:
            watts = wire.ask(self._query, self._config.get("timeout_ms"))
            self.energy_wh = self._read_counter(wire)
            return watts
        except MissingReading as missing:
            raise explain(missing) from None
        finally:
            wire.lock.release()

    def _read_counter(self, wire: RtuWire | TcpWire) -> float | None:
        if self._counter and self._counter.due():
            try:
                return wire.ask(self._counter, self._config.get("timeout_ms")) / 1000
            except (MissingReading, NoReading):
                self._counter.failed()
        return None

    def close(self) -> None:
        if self._wire:
            self._wire = None
            _wires.release(self._key)
