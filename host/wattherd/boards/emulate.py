"""Runs the real firmware as a process on this machine, with stand-ins for the chip and the meters."""

import contextlib
import ipaddress
import json
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import serial

from wattherd.boards import flash, keys
from wattherd.boards.admin import BoardAdmin
from wattherd.errors import UserError
from wattherd.meters.wired import PORT_ERRORS, open_port, port_error
from wattherd_firmware.main import STATUS_PREFIX
from wattherd_firmware.meters.common import crc16
from wattherd_firmware.meters.modbus import TYPES, CounterQuery, PowerQuery, swap_words
from wattherd_firmware.pins import BOARDS

Config = Mapping[str, Any]
TICK_SECONDS = 0.01
TELEGRAM_SECONDS = 1.0


def modbus_reply(config: Config, watts: float, energy_wh: float = 0.0, for_counter: bool = False) -> bytes:
    """Answer the request for the power or the counter. A meter that is read as a block gives both."""
    values = [(config["register"], config["type"], watts / config["scale"] / config["factor"])]
    if counter := config.get("counter"):
        values.append((counter["register"], counter["type"], _counts(counter, energy_wh)))
    wanted = values[1 if for_counter else 0]
    asked, kind, _ = wanted
    first, count = config.get("block") or (asked, TYPES[kind][1])
    registers = bytearray(2 * count)
    for register, kind, value in values if "block" in config else [wanted]:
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
            lines.append(f"1-0:{2 if counter['export'] else 1}.8.0({kilowatt_hours:010.3f}*kWh)")
    text = "\r\n".join([*lines, "!"]).encode()
    return text + b"%04X\r\n" % crc16(text, 0)


class FakeMeters:
    """Meters that show whatever they are told to. `ends` has the board's end of each wire, by socket or "pulses"."""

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
        self._telegram_sent = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="meters", daemon=True)
        self._thread.start()

    def show(self, meter: str | None, watts: float) -> None:
        """Make the meter show these watts. None stands for every meter."""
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
            asked = select.select(list(self._wires.values()), [], [], TICK_SECONDS)[0]
            now = time.monotonic()
            self._count(now)
            with contextlib.suppress(BlockingIOError):
                for port, wire in self._wires.items():
                    if wire in asked:
                        self._answer(port, wire)
                self._send_unasked(now)

    def _count(self, now: float) -> None:
        for name in self._energy_wh:
            self._energy_wh[name] += max(self._watts[name], 0.0) * (now - self._counted) / 3600
        self._counted = now

    def _answer(self, port: str, wire: socket.socket) -> None:
        request = wire.recv(4096)
        for config in map(dict, self._of("modbus", port)):
            for_counter = "counter" in config and request.endswith(CounterQuery(config).rtu_request)
            if for_counter or request.endswith(PowerQuery(config).rtu_request):
                name = config["name"]
                wire.send(modbus_reply(config, self._watts[name], self._energy_wh[name], for_counter))
                return

    def _send_unasked(self, now: float) -> None:
        for config in self._of("s0"):
            pulses = abs(self._watts[config["name"]] / config["scale"]) * config["pulses_per_kwh"] / 3.6e6
            if (now - self._pulsed[config["name"]]) * pulses >= 1:
                self._pulsed[config["name"]] = now
                self._wires["pulses"].send(bytes([self._s0_pins[config["port"]]]))
        if now - self._telegram_sent >= TELEGRAM_SECONDS:
            self._telegram_sent = now
            for port, wire in self._wires.items():
                if configs := self._of("p1", port):
                    wire.send(p1_telegram(configs, self._watts, self._energy_wh))


MODEL = "w5500-evb-pico"
HEAP = "160k"
START = "from wattherd_firmware.emulator import emulate; emulate()"
STATUS_SECONDS = 10.0


class EmulatedBoard:
    def __init__(self, process: "subprocess.Popen[bytes]", meters: FakeMeters, interpreter: str) -> None:
        self.process, self._meters, self.interpreter = process, meters, interpreter

    def show(self, meter: str | None, watts: float) -> None:
        self._meters.show(meter, watts)

    def status(self) -> dict[str, Any]:
        """Return the status that a real board gives on USB."""
        assert self.process.stdin
        assert self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(b"?")
        answered = select.select([self.process.stdout], [], [], STATUS_SECONDS)[0]
        line = self.process.stdout.readline().decode(errors="replace").strip() if answered else ""
        if not line.startswith(STATUS_PREFIX):
            raise UserError(f"the emulated board has stopped: {line or 'it does not answer'}")
        return dict(json.loads(line.removeprefix(STATUS_PREFIX)))


def _bind_address(config: Mapping[str, Any]) -> str:
    """Return the address to listen on. A board whose host is this machine is not opened to the network."""
    near = "host" in config and ipaddress.IPv4Address(config["host"][0]).is_loopback
    address = keys.LOOPBACK if near else "0.0.0.0"
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, config["port"]))
        except OSError as error:
            cure = "give each board that is emulated here its own port in [[boards]]"
            raise UserError(f"cannot listen on UDP port {config['port']} ({error.strerror}); {cure}") from None
    return address


def _real_port(name: str, device: str, configs: Sequence[Mapping[str, Any]]) -> serial.Serial:
    wired = next((meter for meter in configs if meter.get("port") == name and "baud" in meter), None)
    if wired is None or not device.startswith("/"):
        sockets = {meter["port"] for meter in configs if "port" in meter and "baud" in meter}
        cure = f"write it as {min(sockets)}=/dev/ttyUSB0" if sockets else "take it out: the board has no serial meter"
        raise UserError(f"--serial must name a socket that has a meter, and a device; {cure}")
    try:
        return open_port(device, wired, 0)
    except PORT_ERRORS as error:
        raise UserError(str(port_error(device, error))) from None


def _write_flash(folder: Path, files: Mapping[str, bytes]) -> None:
    shutil.copytree(flash.SOURCE, folder / flash.PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    for name, content in files.items():
        (folder / name).write_bytes(content)
        if name.endswith(".mpy"):
            (folder / name).with_suffix(".py").unlink()


@contextlib.contextmanager
def emulated(
    admin: BoardAdmin,
    board: str,
    watts: Mapping[str | None, float],
    devices: Mapping[str, str],
    host: str | None = None,
) -> Iterator[EmulatedBoard]:
    """Run the board. `watts` is by meter, with None first for all; `devices` has real serial ports by socket."""
    setup, pins = admin.setup(board), BOARDS[MODEL]
    config = flash.place_host(setup, host, lambda: flash.host_address(admin.hostname, loopback=True))
    configs = setup["table"]["meters"]
    settings: dict[str, Any] = {"bind": _bind_address(config)}
    micropython = shutil.which("micropython")
    with contextlib.ExitStack() as stack:
        meters = stack.enter_context(contextlib.closing(FakeMeters(configs, pins)))
        for meter, value in watts.items():
            meters.show(meter, value)
        ends = {name: end.fileno() for name, end in meters.ends.items()}
        ends |= {
            name: stack.enter_context(_real_port(name, device, configs)).fileno() for name, device in devices.items()
        }
        settings |= {"pulses": ends["pulses"], "uarts": {wires["id"]: ends[s] for s, wires in pins["uarts"].items()}}
        config |= {"model": MODEL, "key": admin.issue(board, keys.EMULATED, False)["key"]}
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wattherd-board-")))
        _write_flash(
            folder, (flash.compile_firmware() if micropython else {}) | flash.settings_files(config, setup["table"])
        )
        command = [micropython, "-X", f"heapsize={HEAP}"] if micropython else [sys.executable, "-u"]
        process = subprocess.Popen(
            [*command, "-c", START, json.dumps(settings)],
            cwd=folder,
            env={**os.environ, "MICROPYPATH": f"{folder}:.frozen"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=list(ends.values()),
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield EmulatedBoard(
            process, meters, "MicroPython" if micropython else "Python, since micropython is not on the PATH"
        )
