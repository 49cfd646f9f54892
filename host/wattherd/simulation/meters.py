"""A simulated meter's timing: which one is played, and what it does to the readings."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.site import Site
from wattherd.site.meters import Meter

Source = Literal["chosen", "stated", "learnt", "assumed"]


class PlayedMeter(NamedTuple):
    """The timing that a simulation gives one meter."""

    name: str
    timing: MeterTiming
    sources: dict[str, Source]
    """Where each field of `timing` comes from. What is assumed is 0."""


def played_meters(site: Site, findings: Iterable[MeterFinding], chosen: Mapping[str, float]) -> tuple[PlayedMeter, ...]:
    """Take each field of each meter's timing from `chosen`, else the site file, else the host's findings."""
    found = {finding.name: finding for finding in findings}
    played = []
    for meter in site.meters:
        known: dict[Source, Mapping[str, float]] = {
            "chosen": chosen,
            "stated": _stated(meter),
            "learnt": _learnt(found[meter.name]) if meter.name in found else {},
            "assumed": MeterTiming()._asdict(),
        }
        sources = {key: next(source for source in known if key in known[source]) for key in MeterTiming._fields}
        timing = MeterTiming(*(float(known[source][key]) for key, source in sources.items()))
        played.append(PlayedMeter(meter.name, timing, sources))
    return tuple(played)


def with_meters(site: Site, played: Iterable[PlayedMeter]) -> Site:
    """Return the site with each known timing stated, so that the plant plays it and the controller is told it."""
    known = {
        meter.name: {key: value for key, value in meter.timing._asdict().items() if meter.sources[key] != "assumed"}
        for meter in played
    }
    return dataclasses.replace(site, meters=tuple(meter.model_copy(update=known[meter.name]) for meter in site.meters))


def stated_timing(meter: Meter) -> MeterTiming:
    """Return the timing in the site file. What it leaves out is prompt."""
    return MeterTiming(**_stated(meter))


def _stated(meter: Meter) -> dict[str, float]:
    return {key: value for key in MeterTiming._fields if (value := getattr(meter, key)) is not None}


def _learnt(finding: MeterFinding) -> dict[str, float]:
    timing = finding.timing
    if finding.source == "assumed":  # The delay and the averaging are guesses, but the refresh is measured.
        return {"refresh_seconds": timing.refresh_seconds} if timing.refresh_seconds else {}
    return {key: value for key, value in timing._asdict().items() if value or finding.source == "learnt"}


class LaggingMeter:
    """Turns each sample's true mean into what a late, slow or averaging meter shows at the sample's end.

    With E the energy up to a time, a the averaging (at least one sample), and m the last measurement that has arrived:

        reading(t) = (E(m) - E(m - a)) / a,    m <= t - delay

    Measurements are a refresh apart. E is linear within a sample, so no time need be a whole number of samples: a
    delay of a third of a sample mixes in a third of the sample before. A refresh of a sample or less changes nothing.
    """

    def __init__(self, timing: MeterTiming, sample_seconds: float) -> None:
        # Every time here is in samples since the start, and every energy in watt-samples.
        self._delay = timing.delay_seconds / sample_seconds
        self._refresh = timing.refresh_seconds / sample_seconds
        self._average = max(1.0, timing.average_seconds / sample_seconds)
        self._phase = math.ceil(self._refresh / 2)
        """The time of the first measurement. A real meter's do not keep step with the windows' edges."""
        self._now = 0
        self._energies = deque([0.0], maxlen=math.ceil(self._delay + self._refresh + self._average) + 2)

    def read(self, watts: float) -> float | None:
        """Take the next sample's mean, and return the reading. It is None until the first value has arrived."""
        self._now += 1
        self._energies.append(self._energies[-1] + watts)
        measured = self._now - self._delay
        if self._refresh > 1:
            measured = self._phase + math.floor((measured - self._phase) / self._refresh + 1e-9) * self._refresh
        if measured <= 1e-9:
            return None
        since = max(0.0, measured - self._average)
        return round((self._energy(measured) - self._energy(since)) / (measured - since), 3)

    def _energy(self, time: float) -> float:
        edge = min(math.floor(time), self._now - 1)
        before, after = self._energies[edge - self._now - 1], self._energies[edge - self._now]
        return before + (after - before) * (time - edge)
