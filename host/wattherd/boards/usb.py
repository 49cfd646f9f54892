"""A board on a USB cable: finding it, its REPL, and the running firmware's status."""

import contextlib
import errno
import io
import os
import struct
import time
from collections.abc import Iterator
from typing import Any

import serial
from mpremote.transport import TransportError, TransportExecError
from mpremote.transport_serial import SerialTransport
from serial.tools import list_ports

from wattherd.boards.session import printable
from wattherd.errors import UserError
from wattherd_firmware import schemas
from wattherd_firmware.hardware import ONLINE
from wattherd_firmware.main import STATUS_PREFIX
from wattherd_firmware.pins import BOARDS
from wattherd_firmware.protocol import Refused, parse

BAUD = 115200
REPL_TRIES = 3
REPL_SECONDS = 2
STATUS_SECONDS = 6.0
MAX_STATUS_BYTES = 65536
DOWNLOADS = "https://micropython.org/download"
_WAYS = {
    "WIZNET5K": "hold BOOTSEL while you plug it in, and copy the .uf2 file to the drive RPI-RP2",
    "LAN": "with PoE unplugged, run: esptool.py erase_flash && esptool.py write_flash 0x1000 FILE.bin",
}
_CURES: dict[int | None, str] = {
    errno.EACCES: "add yourself to the group dialout, and log in again",
    **dict.fromkeys((errno.EBUSY, errno.EAGAIN), "close the program that has it open, such as Thonny"),
}
_STATUS = schemas.REPORT | {
    "name": str,
    "link": ONLINE,
    "address": str,
    "answered": bool,
    "host?": (str, int),
    "log": [(int, int, str)],
    "node_names": [str],
    "meter_names": [(int, str)],
}


def how_to_install() -> str:
    ways = [
        f"  {model}: get {DOWNLOADS}/{pins['firmware']}; {_WAYS[pins['ethernet'][0]]}" for model, pins in BOARDS.items()
    ]
    return "\n".join(["To put MicroPython 1.26 or later on it:", *ways, "Then run this command again."])


def find_port() -> str:
    """Return the one serial port that has a board's USB id. Some RS-485 adapters have the Olimex's too."""
    ids = {pins["usb"] for pins in BOARDS.values()}
    ports = sorted(port.device for port in list_ports.comports() if (port.vid, port.pid) in ids)
    if len(ports) > 1:
        raise UserError(f"{' and '.join(ports)} could each be the board; name one with --port, or unplug the others")
    if not ports:
        cure = "Plug it in with a cable that carries data. A new Pico shows no port until it has MicroPython."
        raise UserError(f"no board is on USB. {cure}\n{how_to_install()}")
    return ports[0]


def _open(port: str) -> serial.Serial:
    try:
        return serial.Serial(port, BAUD, timeout=0.2, write_timeout=5, exclusive=True)
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else "it is not a serial port"
        raise UserError(f"cannot open {port} ({cause}); {_CURES.get(number, 'check the cable and the name')}") from None


def _enter_repl(transport: SerialTransport, port: str) -> None:
    """Enter the raw REPL, with retries, since an ESP32 may still be booting.

    There is no soft reset, which would end the timer that feeds the watchdog.
    """
    for _ in range(REPL_TRIES):
        with contextlib.suppress(TransportError), contextlib.redirect_stdout(io.StringIO()):
            transport.serial.write(b"\x03")
            time.sleep(0.1)
            transport.enter_raw_repl(soft_reset=False, timeout_overall=REPL_SECONDS)
            return
    raise UserError(f"no MicroPython answers on {port}.\n{how_to_install()}")


@contextlib.contextmanager
def repl(port: str) -> Iterator[SerialTransport]:
    """Stop what runs on the board, and give its REPL."""
    _open(port).close()
    try:
        transport = SerialTransport(port, BAUD, timeout=REPL_SECONDS)
        with transport.serial:
            transport.serial.write_timeout = 5
            _enter_repl(transport, port)
            yield transport
    except TransportExecError as error:
        said = printable(error.error_output.strip().rpartition("\n")[2])
        raise UserError(f"the board on {port} failed with {said}; run this command again") from None
    except (TransportError, OSError, struct.error) as error:
        cause = printable(str(error))
        raise UserError(f"lost the board on {port} ({cause}); check the cable, and run this command again") from None


def read_status(text: bytes) -> dict[str, Any] | None:
    """Parse a status line. Return None if it was garbled on the cable, or is from another version of the firmware."""
    for shape in (_STATUS, {"fault": str}):
        with contextlib.suppress(Refused):
            return dict(parse(text, shape))
    return None


def ask_status(port: str, seconds: float = STATUS_SECONDS) -> dict[str, Any]:
    """Return what the firmware says of itself, without interrupting it."""
    deadline, heard = time.monotonic() + seconds, b""
    with contextlib.suppress(OSError), _open(port) as line:
        while time.monotonic() < deadline:
            if STATUS_PREFIX.encode() not in heard:
                line.write(b"?")
            heard = (heard + line.read(4096))[-MAX_STATUS_BYTES:]
            text, end, rest = heard.partition(STATUS_PREFIX.encode())[2].partition(b"\n")
            if status := end and read_status(text):
                return status
            heard = rest if end else heard
    raise UserError(f"wattherd's firmware does not answer on {port}; reset the board, or run wattherd board flash")
