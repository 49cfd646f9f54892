"""Meters that send down a wire of their own accord: P1 telegrams and S0 pulses."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from wattherd.meters.interfaces import NoReading
from wattherd.meters.ports import PORT_ERRORS, SharedPorts, open_port, port_error
from wattherd.meters.values import explain, now_ms
from wattherd.meters.wiring import wire_config
from wattherd.site import Site, meters
from wattherd_firmware.meters.common import MissingReading
from wattherd_firmware.meters.p1 import TelegramAverage, TelegramSplitter
from wattherd_firmware.meters.s0 import S0Reader
from wattherd_firmware.meters.silence import SilenceDetector

RETRY_SECONDS = 1.0
# A connection whose other end has lost its power never says so. So a port that falls silent is opened again.
MIN_SILENCE_MS, FIRST_SILENCE_MS = 30_000, 75_000
# A pulse that pulls RX low for 30 ms or more reads as one byte at this speed.
S0_LINE = {"baud": 300, "bits": 8, "parity": "N", "stop_bits": 1}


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
