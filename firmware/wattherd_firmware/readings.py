"""A board's meters: the last reading of each, and those that the host has not had."""

from wattherd_firmware.backlog import Backlog
from wattherd_firmware.meters import open_readers
from wattherd_firmware.meters.common import PENDING
from wattherd_firmware.schemas import MAX_TENTHS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wattherd_firmware.hardware import Hardware
    from wattherd_firmware.meters.common import Counters, Reader

STALE_MS = 30_000


class BoardMeterState:
    def __init__(self, tag: int, memory: memoryview, polled: bool) -> None:
        self.tag = tag
        self.polled = polled
        """A meter that is not polled speaks in its own time, and its reader tells when it is overdue."""
        self.energy_mwh: int | None = None
        self.backlog = Backlog(memory)
        self.time = self.power = 0
        self.cause = "waiting"
        self.failures = self.failures_in_a_row = 0
        self.read = self.unconfirmed = False
        """Whether there has been a reading, and whether the host has yet to confirm the last."""
        self.sent_in = 0
        """The first call that carried the last reading."""


class MeterSet:
    def __init__(self, hardware: "Hardware", log: "Callable[[str], None]") -> None:
        self._hardware, self._log = hardware, log
        self._setup: object = None
        self._readers: list[Reader] = []
        self.by_name: dict[str, BoardMeterState] = {}
        self._heard: set[str] = set()
        self._counters: Counters = {}
        self._report = self._take
        self._now = self._sampled = self._period = 0
        self.changed = self.has_error = False

    def set_table(self, table: "dict[str, Any]", now: int) -> None:
        """Take a new table. If its meters differ they begin afresh, so the host empties the backlog first."""
        configs, self._period = table["meters"], table["sample"]
        if (configs, self._period) == self._setup:
            return
        self._setup, self._sampled = (configs, self._period), now
        size = len(self._hardware.memory) // max(1, len(configs))
        self.by_name, self._readers, self._heard, self._counters = {}, [], set(), {}
        for n, config in enumerate(configs):
            memory = self._hardware.memory[n * size : (n + 1) * size]
            self.by_name[config["name"]] = BoardMeterState(config["tag"], memory, config["driver"] != "p1")
        self._hardware.release_meters()
        try:
            self._readers = open_readers(configs, self._hardware, self._period, self._counters)
        except Exception as error:
            self._give_up(error)

    def poll(self, now: int) -> None:
        self._now = now
        try:
            for reader in self._readers:
                reader.poll(now, self._report)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        """Stop reading until the next table. One that crashed the board would be loaded again at every boot."""
        self._log(f"cannot read the meters as the table says: {error!r}")
        self._readers, self._setup = [], None
        for name, meter in self.by_name.items():
            meter.polled = True
            self._take(name, None, "port")

    def sample(self, now: int) -> "dict[int, int] | None":
        """Return the working meters' power by tag, once all have reported or are overdue. One failed read passes."""
        stale = max(STALE_MS, 3 * self._period)
        wait = stale // 2 if self.by_name else self._period
        if not 0 < len(self._heard) == len(self.by_name) and now - self._sampled < wait:
            return None
        self._heard.clear()
        self._sampled = now
        valid = (g for g in self.by_name.values() if g.read and g.failures_in_a_row < 2)
        powers = {g.tag: g.power for g in valid if now - g.time < stale or not g.polled}
        self.has_error = len(powers) < len(self.by_name)
        return powers

    def _take(self, name: str, watts: "float | None", cause: str) -> None:
        meter = self.by_name[name]
        if watts is not None and not abs(watts) < MAX_TENTHS // 11:
            watts, cause = None, "no-value"
        if cause != meter.cause and (cause or meter.failures):
            self._log("meter " + name + ": " + (cause or "reads again"))
        meter.cause = cause
        if watts is None:
            meter.failures += cause not in PENDING
            meter.failures_in_a_row += 1
        else:
            if meter.unconfirmed and meter.time < self._now:
                meter.backlog.add(meter.time, meter.power)
            meter.time, meter.power, meter.failures_in_a_row, meter.sent_in = self._now, round(watts * 10), 0, 0
            meter.energy_mwh = self._counters.get(name)
            meter.read = meter.unconfirmed = True
        self._heard.add(name)
        self.changed = True
