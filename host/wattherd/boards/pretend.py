"""Meters that show whatever they are told to, on the wires of an emulated board."""

import contextlib
import select
import socket
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from wattherd.errors import UserError
from wattherd_firmware.meters.common import crc16
from wattherd_firmware.meters.modbus import TYPES, CounterQuery, Query, swap_words

Config = Mapping[str, Any]
TURN_SECONDS = 0.01
TELEGRAM_SECONDS = 1.0


def modbus_reply(config: Config, watts: float, energy_wh: float = 0.0, for_counter: bool = False) -> bytes:
    """Answer the request for the power or the counter. A meter that is read as a block gives both."""
    values = [(config["register"], config["type"], watts / config["scale"] / config["factor"])]
    if counter := config.get("counter"):
        values.append((counter["register"], counter["type"], _counts(counter, energy_wh)))
    asked, kind, _ = values[for_counter]
    first, count = config.get("block") or (asked, TYPES[kind][1])
    registers = bytearray(2 * count)
    for register, kind, value in values if "block" in config else [values[for_counter]]:
        form, width, no_values = TYPES[kind]
        try:
            data = struct.pack(form, value if form == ">f" else round(value))
        except (struct.error, OverflowError):
            data = no_values[0].ljust(2 * width, b"\0")
        at = 2 * (register - first)
        registers[at : at + len(data)] = swap_words(data) if config["words"] == "low-first" else data
    frame = bytes((config["id"], config["function"], len(registers))) + registers
    return frame + struct.pack("<H", crc16(frame, 0xFFFF))


def _counts(counter: Config, energy_wh: float) -> float:
    return float(1000 * energy_wh * counter["ratio"][1] / counter["ratio"][0])


def p1_telegram(configs: Sequence[Config], watts: Mapping[str, float], energy_wh: Mapping[str, float]) -> bytes:
    lines = ["/XXX5PRETEND", ""]
    for config in configs:
        kilowatts, first = watts[config["name"]] / config["scale"] / 1000, 20 * config.get("phase", 0) + 1
        lines += [f"1-0:{first + n}.7.0({max(0.0, kw):06.3f}*kW)" for n, kw in enumerate((kilowatts, -kilowatts))]
        if counter := config.get("counter"):
            kilowatt_hours = _counts(counter, energy_wh[config["name"]]) / 1000
            lines.append(f"1-0:{1 + counter['export']}.8.0({kilowatt_hours:010.3f}*kWh)")
    text = "\r\n".join([*lines, "!"]).encode()
    return text + b"%04X\r\n" % crc16(text, 0)


class PretendMeters:
    """`ends` has the board's end of each serial socket's wire, and under "pulses" that of the S0 inputs."""

    def __init__(self, configs: Sequence[Config], pins: Mapping[str, Any]) -> None:
        self._configs, self._s0_pins = configs, pins["s0"]
        self._watts = {config["name"]: 0.0 for config in configs}
        self._energy_wh = dict.fromkeys(self._watts, 0.0)
        self._counted = time.monotonic()
        pairs = {name: socket.socketpair() for name in [*pins["uarts"], "pulses"]}
        self._wires = {name: pair[0] for name, pair in pairs.items()}
        self.ends = {name: pair[1] for name, pair in pairs.items()}
        for end in (*self._wires.values(), *self.ends.values()):
            end.setblocking(False)
        self._pulsed = dict.fromkeys(self._watts, 0.0)
        self._told = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="meters", daemon=True)
        self._thread.start()

    def show(self, meter: str | None, watts: float) -> None:
        """None stands for every meter."""
        if meter and meter not in self._watts:
            raise UserError(
                f"the board reads no meter named {meter[:70]!r}; it reads {', '.join(self._watts) or 'none'}"
            )
        self._watts.update(dict.fromkeys([meter] if meter else self._watts, watts))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)
        for end in (*self._wires.values(), *self.ends.values()):
            end.close()

    def _of(self, driver: str, port: str | None = None) -> list[Config]:
        return [c for c in self._configs if c["driver"] == driver and "port" in c and port in (None, c["port"])]

    def _run(self) -> None:
        while not self._closing.is_set():
            asked = select.select(list(self._wires.values()), [], [], TURN_SECONDS)[0]
            now = time.monotonic()
            self._count(now)
            with contextlib.suppress(BlockingIOError):
                for port, wire in self._wires.items():
                    if wire in asked:
                        self._answer(port, wire)
                self._speak(now)

    def _count(self, now: float) -> None:
        for name in self._energy_wh:
            self._energy_wh[name] += max(self._watts[name], 0.0) * (now - self._counted) / 3600
        self._counted = now

    def _answer(self, port: str, wire: socket.socket) -> None:
        request = wire.recv(4096)
        for config in map(dict, self._of("modbus", port)):
            for_counter = "counter" in config and request.endswith(CounterQuery(config).rtu_request)
            if for_counter or request.endswith(Query(config).rtu_request):
                name = config["name"]
                wire.send(modbus_reply(config, self._watts[name], self._energy_wh[name], for_counter))
                return

    def _speak(self, now: float) -> None:
        for config in self._of("s0"):
            pulses = abs(self._watts[config["name"]] / config["scale"]) * config["pulses_per_kwh"] / 3.6e6
            if (now - self._pulsed[config["name"]]) * pulses >= 1:
                self._pulsed[config["name"]] = now
                self._wires["pulses"].send(bytes([self._s0_pins[config["port"]]]))
        if now - self._told >= TELEGRAM_SECONDS:
            self._told = now
            for port, wire in self._wires.items():
                if configs := self._of("p1", port):
                    wire.send(p1_telegram(configs, self._watts, self._energy_wh))
