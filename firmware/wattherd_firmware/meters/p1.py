"""DSMR P1 telegrams, and the plain-text D0 telegrams that look like them."""

from wattherd_firmware.meters.common import (
    MAX_MWH,
    MissingReading,
    Ticker,
    crc16,
    milliwatt_hours,
    plausible,
    report_reading,
)
from wattherd_firmware.meters.silence import SilenceDetector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config, Counters, Port, Report

MAX_TELEGRAM_BYTES = 8192
# The shortest silence that is an error, and the limit while the meter's interval is not known.
MIN_SILENCE_MS, FIRST_SILENCE_MS = 25_000, 75_000
# The OBIS codes of the power drawn, fed back, and their signed sum: in total, and for each phase.
_CODES = (
    (b"1.7.0", b"2.7.0", b"16.7.0"),
    (b"21.7.0", b"22.7.0", b"36.7.0"),
    (b"41.7.0", b"42.7.0", b"56.7.0"),
    (b"61.7.0", b"62.7.0", b"76.7.0"),
)
_UNITS = {b"kw": 1000, b"w": 1}
_ENERGY_UNITS = {b"kwh": 1000, b"wh": 1}


def line_settings(version: int) -> "Config":
    if version < 4:
        return {"baud": 9600, "bits": 7, "parity": "E", "stop_bits": 1}
    return {"baud": 115200, "bits": 8, "parity": "N", "stop_bits": 1}


def telegram_watts(telegram: bytes, phase: int = 0) -> float:
    """Return the net watts of a telegram, which runs from its "/" to its "!" line. The meter's clock is ignored."""
    end = telegram.rfind(b"!")
    if end < 0:
        raise MissingReading("bad-telegram")
    checksum = telegram[end + 1 :].strip()
    if checksum:
        if checksum.upper().lstrip(b"0") != f"{crc16(telegram[: end + 1], 0):X}".encode().lstrip(b"0"):
            raise MissingReading("checksum")
    elif b":0.2.8(" in telegram or b":96.1.4(" in telegram:
        # A meter that states its version always sends a checksum.
        raise MissingReading("checksum")
    drawn, fed, net = (_value(telegram, code) for code in _CODES[phase])
    if drawn is not None:
        return plausible(drawn - (fed or 0))
    if net is None:
        raise MissingReading("no-power")
    return plausible(net)


def telegram_energy(telegram: bytes, counter: "Config") -> "int | None":
    """Return the energy counter of a sound telegram in milliwatt-hours: the total, or else the sum of the tariffs."""
    stem = b"2.8." if counter["export"] else b"1.8."
    try:
        total, *tariffs = (_energy(telegram, stem + bytes((digit,)), counter["ratio"]) for digit in b"01234")
    except MissingReading:
        return None
    if total is not None or None in tariffs[:2]:
        return total
    energy = sum(tariff or 0 for tariff in tariffs)
    return energy if energy <= MAX_MWH else None


def _energy(telegram: bytes, code: bytes, ratio: "list[int]") -> "int | None":
    found = _quantity(telegram, code, _ENERGY_UNITS)
    if found is None:
        return None
    whole, _, decimals = found[0].partition(".")
    return milliwatt_hours(int(whole + decimals) * found[1], 10 ** len(decimals), ratio)


def _value(telegram: bytes, code: bytes) -> "float | None":
    found = _quantity(telegram, code, _UNITS)
    return None if found is None else float(found[0]) * found[1]


def _quantity(telegram: bytes, code: bytes, units: "dict[bytes, int]") -> "tuple[str, int] | None":
    """Return the number at an OBIS code as it is written, and its unit's factor."""
    at = max(telegram.find(b"\n1-0:" + code + b"("), telegram.find(b"\n1-0:" + code + b"*"))
    if at < 0:
        return None
    line = telegram[at : telegram.find(b"\n", at + 1)].strip()
    parts = line[line.find(b"(") + 1 : -1].split(b"*")
    if not line.endswith(b")") or len(parts) != 2 or parts[1].lower() not in units:
        raise MissingReading("bad-telegram")
    number = parts[0][1:] if parts[0][:1] in (b"+", b"-") else parts[0]
    if len(number) > 20 or not number.replace(b".", b"", 1).isdigit():
        raise MissingReading("bad-telegram")
    return parts[0].decode(), units[parts[1].lower()]


class TelegramSplitter:
    """Cuts a stream into telegrams, wherever it is joined and however it arrives."""

    def __init__(self) -> None:
        self._buffer = b""

    def feed(self, data: bytes) -> "list[bytes]":
        found = []
        buffer = self._buffer + data
        while True:
            bang = buffer.find(b"\n!")
            end = buffer.find(b"\n", bang + 1) if bang >= 0 else -1
            if end < 0:
                break
            start = buffer.rfind(b"/", 0, bang)
            if start >= 0:
                found.append(buffer[start : end + 1])
            buffer = buffer[end + 1 :]
        self._buffer = buffer[-MAX_TELEGRAM_BYTES:]
        return found


class TelegramAverage:
    """Averages one meter's watts over the telegrams since the last reading."""

    def __init__(self, config: "Config") -> None:
        self.name: str = config["name"]
        self._phase: int = config.get("phase", 0)
        self._scale: float = config.get("scale", 1)
        self._counter: Config | None = config.get("counter")
        self._silence = SilenceDetector(config.get("stale_ms"), MIN_SILENCE_MS, FIRST_SILENCE_MS)
        self.energy_mwh: int | None = None
        """The energy counter in the last good telegram."""
        self._noise = False
        self._sum, self._count, self._cause = 0.0, 0, ""

    def hear(self, telegrams: "list[bytes]", now: int) -> None:
        """Note that bytes came, and take the telegrams that they completed."""
        self._noise = not telegrams
        for telegram in telegrams:
            self._silence.heard(now)
            try:
                self._sum += telegram_watts(telegram, self._phase)
                self._count += 1
                if self._counter:
                    self.energy_mwh = telegram_energy(telegram, self._counter)
            except MissingReading as missing:
                self._cause = missing.args[0]

    def watts(self, now: int) -> "float | None":
        """Return the mean of the good telegrams, or None while the next is not overdue."""
        total, count, cause = self._sum, self._count, self._cause
        self._sum, self._count, self._cause = 0.0, 0, ""
        if count:
            return total / count * self._scale
        if not cause and self._silence.overdue(now):
            cause = "bad-telegram" if self._noise else "no-telegram"
            self._noise = False
        if cause:
            raise MissingReading(cause)
        return None


class P1Reader:
    """Once a period, reports the mean of the telegrams that came in it. If none came, it reports the next."""

    def __init__(self, configs: "list[Config]", port: "Port", period_ms: int, counters: "Counters") -> None:
        self._tallies = [TelegramAverage(config) for config in configs]
        self._port, self._counters = port, counters
        self._period = Ticker(period_ms)
        self._telegrams = TelegramSplitter()
        self._owed = False

    def poll(self, now: int, report: "Report") -> None:
        try:
            data = self._port.read()
        except OSError:
            data = None
        telegrams = None
        if data:
            telegrams = self._telegrams.feed(data)
            for tally in self._tallies:
                tally.hear(telegrams, now)
        if self._period.due(now) or (self._owed and telegrams):
            self._owed = False
            for tally in self._tallies:
                self._counters[tally.name] = tally.energy_mwh
                self._owed = not report_reading(report, tally.name, tally.watts, now) or self._owed
