"""Turns what the loop sees and does into the history's samples and decisions, and into incidents."""

import logging
import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from wattherd.control.messages import Alarm, Decision, MeterFinding, PastLoad, Status
from wattherd.model.describe import count_running, lowest_limit_in_force
from wattherd.model.snapshot import Incident, headline
from wattherd.site import Site
from wattherd.store.duty_details import describe_duties
from wattherd.store.recorder import HELD_SAMPLES
from wattherd.store.records import DecisionRecord, ReadingRecord, Sample
from wattherd_scheduler.api.engine import Demand

MAX_LATE_GAP_SECONDS = 6 * 3600.0
MAX_LATE_READINGS = 10_000
RECENT_SAMPLES = 1000
"""This many are kept in memory, which is more than can be on their way to the history."""
log = logging.getLogger(__name__)


def reading_seconds(site: Site, findings: Sequence[MeterFinding], meter: str | None = None) -> float:
    """Return the usual time between the readings of one meter, or of the slowest."""
    refreshes = (each.timing.refresh_seconds for each in findings if meter in (None, each.name))
    return max([site.settings.sample_seconds, *refreshes])


class Sampler:
    """Makes a sample of each reading, for the time since the one before. Nodes with no meter are modelled over it."""

    def __init__(self) -> None:
        self._sampled = self._turned = self._watts = self._joules = 0.0
        self._interrupted = True
        """Since the last sample, the controller has given up on the meters or the loop has stood still."""
        self._recent: deque[PastLoad] = deque(maxlen=RECENT_SAMPLES)

    def step(self, site: Site, status: Status, demand: Demand | None, has_reading: bool) -> Sample | None:
        """Return a sample if the turn has a reading. Call it after every decision, since each may change the draw."""
        stalled = not 0 <= status.time - self._turned <= HELD_SAMPLES * site.settings.sample_seconds
        self._interrupted |= stalled or status.building_watts is None
        self._joules += self._watts * (status.time - self._turned)
        self._turned, self._watts = status.time, sum(node.watts for node in status.nodes)
        if not has_reading or status.building_watts is None or status.office_watts is None:
            return None
        seconds, cluster = status.time - self._sampled, status.building_watts - status.office_watts
        held = HELD_SAMPLES * reading_seconds(site, status.meter_findings)
        if seconds <= 0 or (self._interrupted and seconds > held):
            seconds = site.settings.sample_seconds
        elif not any(meter.measures in ("building", "nodes") for meter in site.meters):
            cluster = self._joules / seconds
        self._sampled, self._joules, self._interrupted = status.time, 0.0, False
        limit = lowest_limit_in_force(site, status)
        free = max(cluster, uncontrolled_watts(site, demand))
        office, limit_watts = status.office_watts, limit.watts if limit else None
        work = _work(site, status, demand)
        self._recent.append(PastLoad(status.time - seconds, seconds, office, cluster))
        return Sample(status.time - seconds, seconds, office, cluster, free, count_running(status), limit_watts, work)

    def bring_up_to_date(self, past: Sequence[PastLoad]) -> list[PastLoad]:
        """Return the history's spans, followed by the samples that had not reached it when it was read."""
        end = past[-1].start + past[-1].seconds if past else 0.0
        return [*past, *(span for span in self._recent if span.start + span.seconds / 2 > end)]


def _work(site: Site, status: Status, demand: Demand | None) -> float:
    busy = demand.busy if demand else {}
    paces = ((node.name, node.duty if node.pace is None else node.pace) for node in status.nodes)
    return sum(site.nodes[name].group.speed * pace * busy.get(name, 0.0) for name, pace in paces)


def uncontrolled_watts(site: Site, demand: Demand | None) -> float:
    """Return the draw with every node on at full duty, and the waiting work on every free core that could run it."""
    if demand is None:
        return site.full_watts
    nodes = site.nodes
    busy = {name: share for name, share in demand.busy.items() if name in nodes}
    for want in demand.wants:
        cores: float = want.cores
        for name in filter(nodes.__contains__, want.nodes):
            if cores <= 0:
                break
            taken = min(cores, (1 - busy.get(name, 0.0)) * nodes[name].group.cores)
            busy[name] = busy.get(name, 0.0) + taken / nodes[name].group.cores
            cores -= taken
    idle = sum(len(group.names) * group.idle_watts for group in site.groups)
    return idle + sum(
        share * (nodes[name].group.full_watts - nodes[name].group.idle_watts) for name, share in busy.items()
    )


class LateSamples:
    """Makes samples of the readings that boards kept while the host was away, which come meter by meter."""

    def __init__(self) -> None:
        self._kept: dict[str, list[ReadingRecord]] = defaultdict(list)

    def add(self, site: Site, readings: Sequence[ReadingRecord]) -> list[Sample]:
        """Return the samples that these readings complete. Nodes with no meter of their own count as on standby."""
        by_kind = defaultdict(list)
        for meter in site.meters:
            by_kind[meter.measures].append(meter.name)
        main = by_kind["building"] or by_kind["office"]
        if not main or not readings:
            return []
        for name in {reading.meter for reading in readings}:
            fresh = (reading for reading in readings if reading.meter == name)
            self._kept[name] = sorted([*self._kept[name], *fresh])[-MAX_LATE_READINGS:]
        times = [reading.time for reading in self._kept[main[0]]]
        first = max(1, bisect_left(times, min(readings).time - MAX_LATE_GAP_SECONDS))
        samples = []
        for before, time in zip(times[first - 1 :], times[first:], strict=False):
            total = self._sum(main, time)
            if total is None or not 0 < time - before <= MAX_LATE_GAP_SECONDS:
                continue
            cluster = self._sum(by_kind["nodes"], time) or site.standby_watts
            solar = sum(abs(self._sum([name], time) or 0.0) for name in by_kind["solar"])
            office = total - (cluster if by_kind["building"] else solar)
            samples.append(Sample(before, time - before, office, cluster, cluster))
        return samples

    def _sum(self, meters: Sequence[str], time: float) -> float | None:
        total = 0.0
        for meter in meters:
            kept = self._kept[meter]
            index = bisect_left(kept, time - 1.0, key=lambda reading: reading.time)
            nearest = min(kept[index : index + 3], key=lambda reading: abs(reading.time - time), default=None)
            if nearest is None or nearest.time - time > MAX_LATE_GAP_SECONDS:
                return None
            total += nearest.watts
        return total


class DecisionLog:
    """Makes records of decisions. Duty moves at every turn, so it gets one a sample at most, in whole percents."""

    def __init__(self) -> None:
        self._written: dict[str, int] = {}
        self._changed: dict[str, int] = {}
        self._last = -math.inf
        self._dry_run = False

    def records(
        self, time: float, decision: Decision, dry_run: bool, sample_seconds: float
    ) -> Iterator[DecisionRecord]:
        if dry_run != self._dry_run:
            self._written, self._changed, self._dry_run = {}, {}, dry_run
        for name in decision.stop:
            self._written.pop(name, None)
            self._changed.pop(name, None)
            yield DecisionRecord(time, "stop", name, "", decision.reasons.get(name) or decision.reason, dry_run)
        for name in decision.start:
            yield DecisionRecord(time, "start", name, "", decision.reasons.get(name) or decision.reason, dry_run)
        for name, share in decision.duty.items():
            self._changed[name] = round(share * 100)
            if self._changed[name] == self._written.get(name):
                del self._changed[name]
        if self._changed and not self._last <= time < self._last + sample_seconds:
            changed, self._changed, self._last = self._changed, {}, time
            self._written.update(changed)
            yield DecisionRecord(time, "duty", "", describe_duties(changed), decision.reason, dry_run)


class IncidentLog:
    """Gathers the alarms of all parts, and logs each when it begins and when it ends."""

    def __init__(self) -> None:
        self.sources: list[Callable[[], Iterable[Alarm]]] = []
        self._open: dict[str, Incident] = {}

    def update(self, now: float, alarms: Iterable[Alarm], causes: Mapping[str, str]) -> tuple[Incident, ...]:
        """Return the incidents that stand. `causes` adds to the controller's alarms, by key, what a driver knows."""
        texts: dict[str, list[str]] = {}
        for alarm in (*alarms, *(alarm for source in self.sources for alarm in source())):
            texts.setdefault(alarm.key, []).append(alarm.text)
        for key in texts.keys() & causes.keys():
            texts[key].append(causes[key])
        before, self._open = self._open, {}
        for key, parts in texts.items():
            text = " ".join(part if part.endswith((".", "?")) else f"{part}." for part in parts)
            self._open[key] = Incident(key, text, before[key].since if key in before else now)
            if key not in before:
                log.warning("%s", text)
        for key in sorted(before.keys() - texts.keys()):
            log.info("cleared: %s", headline(before[key].text))
        return tuple(self._open.values())
