"""Turns what a device said into watts: JSON paths, units and running totals."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from wattherd.common.formatting import some
from wattherd.meters.interfaces import NoReading, Pending
from wattherd.site import Site, meters
from wattherd.site.access import Credentials
from wattherd_firmware.meters.common import CAUSES, MAX_MWH, PENDING, MissingReading
from wattherd_firmware.meters.s0 import CounterRate

MAX_REPLY_BYTES = 1_000_000
# unit: (watts or watt-hours in one, whether it is a running total)
UNITS = {
    "mW": (1e-3, False),
    "W": (1.0, False),
    "kW": (1e3, False),
    "MW": (1e6, False),
    "Wh": (1.0, True),
    "kWh": (1e3, True),
    "MWh": (1e6, True),
}
# What a bridge passes on when a register says "no value". The positive marks of 16 bits may well be real watts.
NO_VALUES = frozenset({-0x8000, -0x80000000, 0x80000000, 0x7FFFFFFF, 0xFFFFFFFF})
MIN_STANDSTILL_MS = 30_000
"""A running total may stand still for this long, however often it usually rises."""
POWER_WORDS = re.compile("power|watt", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class NoSuchField(NoReading):
    """The JSON has nothing at the field's path."""


def now_ms() -> int:
    return round(time.monotonic() * 1000)


def explain(missing: MissingReading) -> NoReading:
    """Turn a codec's cause into the error that a person reads."""
    cause = missing.args[0]
    return (Pending if cause in PENDING else NoReading)(CAUSES[cause])


def stale_ms(spec: meters.Meter) -> int | None:
    return round(1000 * spec.stale_seconds) if spec.stale_seconds else None


def excerpt(value: object) -> str:
    """Return the start of what a device said, safe to print."""
    return json.dumps(value)[:60]


def read_credentials(spec: meters.Meter, site: Site) -> Credentials:
    """Return the meter's login and the certificates that it trusts, from the places that its table names."""
    return spec.credentials(site.path, f"meter {spec.name}")


def parse_json(raw: bytes) -> object:
    try:
        return json.loads(raw, parse_int=float)
    except (ValueError, RecursionError):
        raise NoReading(f"the reply is not JSON: it begins {excerpt(raw[:40].decode(errors='replace'))}") from None


def number(value: object, what: str = "the reply") -> float:
    """Return the value as a float. Raise `NoReading`, which names `what`, if it is no usable number."""
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()[:100]):
        value = float(value.strip()[:100])
    if not isinstance(value, float) or not math.isfinite(value):
        raise NoReading(f"{what} is {excerpt(value)}, not a number")
    if value in NO_VALUES:
        raise NoReading(f"{what} is {value:.0f}, a device's mark for no value; check the device")
    return value


def pick(document: object, field: str | None) -> float:
    """Return the number at a path such as "emeters.0.power". A "*" adds up all the items at its place."""
    if field is None and not isinstance(document, dict | list):
        return number(document)
    found = list(_walk(document, field)) if field else []
    if not found:
        paths = some([excerpt(path) for path in number_paths(document)], 8) or "no place"
        problem = f"the reply has no {field}" if field else "field is not set"
        raise NoSuchField(f"{problem}; set field to where the watts are: there are numbers at {paths}")
    return sum(number(value, str(field)) for value in found)


def find(document: object, field: str) -> float | None:
    """Return the number at a path, or None if there is none."""
    try:
        return pick(document, field)
    except NoReading:
        return None


def _items(document: object) -> dict[str, object]:
    if isinstance(document, list):
        return {str(n): item for n, item in enumerate(document)}
    return document if isinstance(document, dict) else {}


def _walk(document: object, path: str) -> Iterator[object]:
    items = _items(document)
    if path in items:
        yield items[path]
        return
    head, _, rest = path.partition(".")
    if head == "*":
        parts = [list(_walk(item, rest)) if rest else [item] for item in items.values()]
        if all(parts):  # a sum with a phase left out would be too low
            yield from (value for part in parts for value in part)
        return
    for key, item in items.items():
        if path.startswith(f"{key}."):
            yield from _walk(item, path[len(key) + 1 :])
            return


def number_paths(document: object, prefix: str = "") -> list[str]:
    """Return the paths of the document's numbers, with the likeliest to be watts first."""
    paths = []
    for key, item in _items(document).items():
        if isinstance(item, float):
            paths.append(prefix + key)
        elif prefix.count(".") < 6:
            paths += number_paths(item, f"{prefix}{key}.")
    return sorted(paths, key=lambda path: not POWER_WORDS.search(path))


class Converter:
    """Turns a device's numbers into scaled watts, and follows a total from rise to rise. Polled drivers extend it."""

    def __init__(self, spec: meters.Meter, clock_ms: Callable[[], int] = now_ms) -> None:
        self.spec, self._clock_ms = spec, clock_ms
        self._rate = CounterRate(stale_ms(spec), MIN_STANDSTILL_MS)
        self._total: float | None = None
        self._changed: datetime | None = None
        self.energy_wh: float | None = None
        """The scaled counter of imported energy that came with the last watts."""

    def close(self) -> None:
        pass

    def to_watts(
        self, value: float, unit: str = "W", counter_wh: float | None = None, changed: datetime | None = None
    ) -> float:
        """Scale a value, and the device's counter for the direction that `scale` makes the import.

        `changed` is when the value last changed, if the source says so. It times a total better than the polls do.
        """
        factor, is_total = UNITS[self.spec.unit or unit]
        if is_total and self.spec.scale > 0:
            counter_wh = value * factor
        energy_wh = None if counter_wh is None else counter_wh * abs(self.spec.scale)
        self.energy_wh = energy_wh if energy_wh is not None and 0 <= 1000 * energy_wh <= MAX_MWH else None
        try:
            return (self._follow(value * factor, changed) if is_total else value * factor) * self.spec.scale
        except MissingReading as missing:
            raise explain(missing) from None

    def _follow(self, total: float, changed: datetime | None) -> float:
        now = self._clock_ms()
        before, self._total = self._total, total
        if before is not None and total < before:
            self._rate.restart()
            raise MissingReading("rollover")
        if before is not None and total > before:
            stamped = changed - self._changed if changed and self._changed else timedelta(0)
            self._rate.rise(now, total - before, max(0, stamped // timedelta(milliseconds=1)))
            self._changed = changed
        return self._rate.watts(now)
