"""The meters that the host reads, and how each meter is doing."""

from collections.abc import Mapping

from wattherd import meters
from wattherd.common.clock import Clock
from wattherd.model.interfaces import Inbox
from wattherd.model.snapshot import MeterState
from wattherd.site import Site
from wattherd.store.records import ReadingRecord


class Metering:
    """Making one opens the meters, and raises UserError if one cannot be opened."""

    def __init__(self, site: Site, clock: Clock, inbox: Inbox) -> None:
        self._site, self._inbox = site, inbox
        self._errors: dict[str, tuple[str, int]] = {}
        self._poller = meters.Poller(site, self._deliver, clock.now, clock.real(site.settings.sample_seconds))
        self.start, self.close = self._poller.start, self._poller.close

    def serves(self, site: Site) -> bool:
        return (site.meters, site.settings.sample_seconds) == (self._site.meters, self._site.settings.sample_seconds)

    def _deliver(self, reading: meters.Reading) -> None:
        if reading.watts is not None:
            counters = {} if reading.energy_wh is None else {reading.meter: reading.energy_wh}
            self._inbox.readings({reading.meter: reading.watts}, counters)
        _, errors = self._errors.get(reading.meter, ("", 0))
        failed = reading.watts is None and not reading.pending
        self._errors[reading.meter] = (reading.cause, errors + 1) if failed else ("", errors)

    def states(
        self, last: Mapping[str, ReadingRecord], on_boards: Mapping[str, tuple[str, int]]
    ) -> tuple[MeterState, ...]:
        states = []
        for meter in self._site.meters:
            reading = last.get(meter.name)
            watts, time = (reading.watts, reading.time) if reading else (None, None)
            errors = (on_boards if meter.board else self._errors).get(meter.name, ("", 0))
            states.append(MeterState(meter.name, meter.measures, watts, time, *errors))
        return tuple(states)
