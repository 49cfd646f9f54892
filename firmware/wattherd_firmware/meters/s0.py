"""Watts from something that counts energy: S0 pulses, or a meter's running total."""

from wattherd_firmware.meters.common import TICKS, MissingReading, Ticker, plausible, report_reading, since
from wattherd_firmware.meters.silence import SilenceDetector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config, Report

STALE_MS = 120000
"""How long a count may stand still while its interval is not known. Pulses have none, and always get so long."""
# A pulse lasts at least 30 ms, and so does the pause after it. An edge that comes sooner is a bounce.
BOUNCE_MS = 45
_MS_PER_HOUR = 3600000


class CounterRate:
    """Measures from one rise of a count to a later one, so that a coarse count still gives exact watts."""

    def __init__(self, stale_ms: "int | None", min_ms: int) -> None:
        self._silence = SilenceDetector(stale_ms, min_ms, STALE_MS)
        self._rose: int | None = None
        self._watts: float | None = None

    def restart(self) -> None:
        self._rose = self._watts = None
        self._silence.restart()

    def rise(self, when: int, watt_hours: float, stamped_ms: int = 0) -> None:
        """Note that the count rose by `watt_hours`, last at `when`. A rise that ends an outage only marks a new start.

        `stamped_ms` is the time since the rise before by the source's own clock, where it tells it.
        """
        self._silence.heard(when)
        elapsed_ms = 0 if self._rose is None else since(when, self._rose)
        if elapsed_ms >= self._silence.limit_ms:
            self._watts = None
        elif elapsed_ms:
            self._watts = watt_hours * _MS_PER_HOUR / (stamped_ms or elapsed_ms)
        self._rose = when

    def watts(self, now: int) -> float:
        """Return the mean power between the last two rises. A count that stands still gives no reading."""
        if self._silence.overdue(now):
            raise MissingReading("no-pulse")
        if self._watts is None:
            raise MissingReading("counting")
        return self._watts


class S0Reader:
    def __init__(self, config: "Config", period_ms: int) -> None:
        self._name: str = config["name"]
        self._scale: float = config.get("scale", 1)
        self._each: float = 1000 / config["pulses_per_kwh"]
        self._rate = CounterRate(config.get("stale_ms"), STALE_MS)
        self._period = Ticker(period_ms)
        self._count = self._taken = self._last = 0

    def pulse(self, now: int) -> None:
        """Count an edge. Safe in an interrupt."""
        if since(now, self._last) >= BOUNCE_MS:
            self._last = now & TICKS
            self._count = (self._count + 1) & 0xFFFFFF

    def poll(self, now: int, report: "Report") -> None:
        if self._period.due(now):
            report_reading(report, self._name, self.watts, now)

    def watts(self, now: int) -> float:
        count, last = self._count, self._last
        while count != self._count:  # a pulse came between the two reads
            count, last = self._count, self._last
        if count != self._taken:
            self._rate.rise(last, ((count - self._taken) & 0xFFFFFF) * self._each)
            self._taken = count
            if since(now, last) > TICKS // 2:  # it came after the caller looked at the clock
                now = last
        # Once the next pulse is overdue, the load is at most what would have brought it by now.
        max_watts = self._each * _MS_PER_HOUR / max(since(now, last), 1)
        return plausible(min(self._rate.watts(now), max_watts)) * self._scale
