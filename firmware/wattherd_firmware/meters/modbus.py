"""Modbus RTU and TCP: the requests for a meter's power and its energy counter, and the values in the replies."""

import struct

from wattherd_firmware.meters.common import MissingReading, crc16, milliwatt_hours, plausible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config

# Each type has (struct format, registers, the first bytes with which meters say "no value").
# A high word of 0x7FFF is Carlo Gavazzi's overflow, whatever follows it.
TYPES = {
    "int16": (">h", 1, (b"\x7f\xff", b"\x80\x00")),
    "uint16": (">H", 1, (b"\xff\xff",)),
    "int32": (">i", 2, (b"\x7f\xff", b"\x80\x00\x00\x00")),
    "uint32": (">I", 2, (b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x80\x00\x00\x00")),
    "float32": (">f", 2, (b"\x7f\x80", b"\x7f\xc0", b"\x7f\xff", b"\xff\x80", b"\xff\xc0", b"\xff\xff")),
    "int64": (">q", 4, (b"\x7f\xff", b"\x80\x00")),
    "uint64": (">Q", 4, (b"\xff\xff", b"\x7f\xff", b"\x80\x00")),
}
MAX_FRAME_BYTES = 300
MAX_SKIPPED_READS = 255
_EXCEPTION_FLAG = 0x80


class RegisterQuery:
    """Builds the request for one value of a meter, and finds the value in the reply."""

    def __init__(self, config: "Config", register: int, kind: str) -> None:
        self._format, self._width, self._no_values = TYPES[kind]
        self._id: int = config["id"]
        self._function: int = config["function"]
        self._swap = config["words"] == "low-first"
        first, count = config.get("block") or (register, self._width)
        self._offset: int = 3 + 2 * (register - first)
        self._size: int = 2 * count
        self._body = struct.pack(">BBHH", self._id, self._function, first, count)
        self.rtu_request = self._body + struct.pack("<H", crc16(self._body, 0xFFFF))

    def rtu_value(self, received: bytes) -> "float | None":
        """Return the value, or None while no whole reply is in. An echo and stray bytes are passed over."""
        for frame in self._frames(received):
            if crc16(frame, 0xFFFF) == 0:
                return self._value(frame[:-2])
        return None

    def rtu_cause(self, received: bytes) -> str:
        """Return why there is no reply in all that came before the time ran out."""
        if received.startswith(self.rtu_request):
            received = received[len(self.rtu_request) :]
        if not received:
            return "silent"
        return "checksum" if self._frames(received) else "garbled"

    def tcp_request(self, transaction: int) -> bytes:
        return struct.pack(">HHH", transaction, 0, len(self._body)) + self._body

    def tcp_value(self, received: bytes, transaction: int) -> "float | None":
        """Return the value, or None while no whole reply is in. Replies to other transactions are passed over."""
        while len(received) >= 6:
            number, protocol, length = struct.unpack(">HHH", received[:6])
            if protocol or not 3 <= length <= 254:
                raise MissingReading("garbled")
            if len(received) < 6 + length:
                break
            if number == transaction:
                return self._value(received[6 : 6 + length])
            received = received[6 + length :]
        return None

    def _frames(self, received: bytes) -> "list[bytes]":
        """Return each stretch of bytes that begins like the expected reply, and is as long."""
        frames = []
        for at in range(len(received) - 4):
            if received[at] == self._id and received[at + 1] & ~_EXCEPTION_FLAG == self._function:
                length = 5 if received[at + 1] & _EXCEPTION_FLAG else 5 + self._size
                if at + length <= len(received) and (length == 5 or received[at + 2] == self._size):
                    frames.append(received[at : at + length])
        return frames

    def _value(self, reply: bytes) -> float:
        if reply[1] == self._function | _EXCEPTION_FLAG:
            raise MissingReading("refused" if reply[2] <= 3 else "busy")
        if reply[:3] != bytes((self._id, self._function, self._size)) or len(reply) != 3 + self._size:
            raise MissingReading("garbled")
        raw = reply[self._offset : self._offset + 2 * self._width]
        if self._swap:
            raw = swap_words(raw)
        for mark in self._no_values:
            if raw.startswith(mark):
                raise MissingReading("no-value")
        return self._decode(raw)

    def _decode(self, raw: bytes) -> float:
        """Turn the registers' bytes, high word first, into the value."""
        raise NotImplementedError


class PowerQuery(RegisterQuery):
    """Asks for a meter's watts. `config` is as `models.describe` gives it."""

    def __init__(self, config: "Config") -> None:
        super().__init__(config, config["register"], config["type"])
        self._factor: float = config["factor"] * config.get("scale", 1)

    def _decode(self, raw: bytes) -> float:
        # No meter means a subnormal float. It is a whole number, as from an Eltako that is read as an Eastron.
        if self._format == ">f" and 0 < struct.unpack(">I", raw)[0] < 0x800000:
            raise MissingReading("not-float")
        return plausible(float(struct.unpack(self._format, raw)[0]) * self._factor)


class CounterQuery(RegisterQuery):
    """Asks for the energy counter in a meter's `counter`. The value is a whole number of milliwatt-hours."""

    def __init__(self, config: "Config") -> None:
        counter = config["counter"]
        super().__init__(config, counter["register"], counter["type"])
        self._ratio: list[int] = counter["ratio"]
        self._skip = self._next_skip = 0

    def due(self) -> bool:
        """Tell whether to ask with this reading. A counter that keeps failing is asked ever less often."""
        if self._skip:
            self._skip -= 1
            return False
        return True

    def failed(self) -> None:
        self._skip, self._next_skip = self._next_skip, min(2 * self._next_skip + 1, MAX_SKIPPED_READS)

    def _decode(self, raw: bytes) -> int:
        if self._format == ">f":
            count, divisor = _exact_float32(struct.unpack(">I", raw)[0])
        else:
            count, divisor = struct.unpack(self._format, raw)[0], 1
        energy = milliwatt_hours(count, divisor, self._ratio)
        self._next_skip = 0
        return energy


def swap_words(raw: bytes) -> bytes:
    return b"".join([raw[at - 2 : at] for at in range(len(raw), 0, -2)])


def _exact_float32(bits: int) -> "tuple[int, int]":
    """Return a float as a fraction, since scaling it in a board's own 32 bits would lose digits."""
    exponent = bits >> 23 & 0xFF
    mantissa = (bits & 0x7FFFFF | 0x800000) * (-1 if bits >> 31 else 1) if exponent else 0
    return mantissa << max(exponent - 150, 0), 1 << max(150 - exponent, 0)
