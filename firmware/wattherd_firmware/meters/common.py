"""What the codecs share: causes, the CRC, time, and what they ask of the hardware."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    Config = dict[str, Any]
    Counters = dict[str, int | None]
    Report = Callable[[str, float | None, str], object]

    class Port(Protocol):
        def read(self) -> bytes | None:
            """Return what has arrived, without waiting."""

        def write(self, data: bytes) -> object:
            """Send, with an RS-485 driver enabled for just as long."""

    class Wiring(Protocol):
        def port(self, config: Config) -> Port:
            """Open a TCP stream to `address`, or else the serial socket `port` with the meter's line settings."""

        def watch(self, config: Config, pulse: Callable[[int], None]) -> object:
            """Call `pulse(now_ms)` at each falling edge of the socket `port`. It does not allocate."""

    class Reader(Protocol):
        def poll(self, now: int, report: Report) -> None: ...


TICKS = (1 << 30) - 1
MAX_WATTS = 1e9
MAX_MWH = (1 << 53) - 1
"""The largest whole number that a report may hold."""

# Why a reading is missing: the word that travels, and what it tells a technician.
CAUSES = {
    "silent": "the meter does not answer; check that it has mains, whether A and B are swapped, its id and baud rate",
    "no-reply": "the connection is made, but no reply comes; check the id, and the meter behind the gateway",
    "garbled": "what arrives is not a reply; A and B may be swapped, or the baud rate or parity is not the meter's",
    "checksum": "the checksum is wrong; check the cable, its termination, and that no two meters have one id",
    "refused": "the meter refuses to give that register; check the model",
    "busy": "the meter or its gateway reports a fault of its own; check the meter's display and the gateway's wiring",
    "no-value": "the meter says that it has no value; check the model, the phase and the current transformers",
    "not-float": "the register holds a whole number, not a float; check the model (an Eltako is dsz15dzmod)",
    "no-telegram": "no telegram arrives; check the request line, and that the utility has enabled the P1 port",
    "bad-telegram": "what arrives is not a telegram; check dsmr (the version), the pull-up, and that it is unencrypted",
    "no-power": "the telegram has no power reading; is it an electricity meter, and has it that phase?",
    "no-pulse": "the count stands still; the wire is cut, S0+ and S0- are swapped, or there is no load",
    "counting": "the count must rise twice before it gives watts; wait",
    "rollover": "the counter went back: it restarted or rolled over",
    "port": "the port or the connection failed; check the cable and the address",
}

# The causes that are no error: the first reading is yet to come.
PENDING = ("waiting", "counting")


class MissingReading(Exception):
    """A meter gave no reading. The one argument is a key of `CAUSES`."""


def since(now: int, then: int) -> int:
    """Return the milliseconds between two times, across a wrap of the ticks."""
    return (now - then) & TICKS


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
    return crc


_CRC_TABLE = tuple(_crc_of_byte(byte) for byte in range(256))


def crc16(data: bytes, crc: int) -> int:
    """Return the CRC of Modbus (which starts from 0xFFFF) or of P1 (from 0)."""
    table = _CRC_TABLE
    for byte in data:
        crc = (crc >> 8) ^ table[(crc ^ byte) & 0xFF]
    return crc


def plausible(watts: float) -> float:
    """Return the watts. Raise `MissingReading` if they are NaN or beyond any building."""
    if not -MAX_WATTS <= watts <= MAX_WATTS:
        raise MissingReading("no-value")
    return watts


def milliwatt_hours(count: int, divisor: int, ratio: "list[int]") -> int:
    """Scale a counter that stands at count / divisor by ratio[0] / ratio[1], in whole numbers throughout."""
    energy = count * ratio[0] // (divisor * ratio[1])
    if not 0 <= energy <= MAX_MWH:
        raise MissingReading("no-value")
    return energy


def report_reading(report: "Report", name: str, measure: "Callable[[int], float | None]", now: int) -> bool:
    """Report a meter's watts or why they are missing, and return False if it has neither."""
    try:
        watts = measure(now)
    except MissingReading as missing:
        report(name, None, missing.args[0])
        return True
    if watts is not None:
        report(name, watts, "")
    return watts is not None


class Ticker:
    """Falls due once every so many milliseconds, without drift, and first when it is first asked."""

    def __init__(self, milliseconds: int) -> None:
        self._length = milliseconds
        self._began: int | None = None

    def due(self, now: int) -> bool:
        if self._began is None or since(now, self._began) >= 2 * self._length:
            self._began = now & TICKS
        elif since(now, self._began) >= self._length:
            self._began = (self._began + self._length) & TICKS
        else:
            return False
        return True
