"""The simulated nodes and meters. They behave as the site file says, and no reading or wake is lost."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from wattherd.control import Decision
from wattherd.control.nodes import HANDOVER_SECONDS, transition_watts
from wattherd.control.power_limits import device_of, node_curve
from wattherd.simulation.meters import LaggingMeter, stated_timing
from wattherd.site import Site
from wattherd.site.meters import Meter
from wattherd_scheduler.api.engine import Demand


class Workload(Protocol):
    """Jobs that come and go. Without one, work is always waiting."""

    def advance(self, time: float, duty: Mapping[str, float]) -> Demand:
        """Run the jobs up to `time`, on the running nodes, each at its share of full speed, and say what they ask."""


class Plant:
    """Steps one sample at a time. A node that boots or stops draws its full power, its cards aside, and does no work.

    A node that takes a power limit runs the typical job of `control/power_limits.py`.
    """

    def __init__(self, site: Site) -> None:
        self.duty: dict[str, float] = {}
        """The duty of each running node."""
        self.pace: dict[str, float] = {}
        """The share of full speed that its duty and its power limit leave each running node."""
        self.watts = sum(node.group.off_watts for node in site.nodes.values())
        self.rate = 0.0
        """The work that is done in a second."""
        self.starts = 0
        self.news: dict[str, str] = {}
        self._sample = site.settings.sample_seconds
        self._groups = {name: node.group for name, node in site.nodes.items()}
        self._figures = {name: (g.idle_watts, g.full_watts - g.idle_watts, g.speed) for name, g in self._groups.items()}
        curves = {g: (device.settings_w(), *node_curve(g)) for g in site.groups if (device := device_of(g))}
        self._curves = {name: curves[group] for name, group in self._groups.items() if group in curves}
        self._speed_shares = dict.fromkeys(self._groups, 1.0)
        self._draw = {name: group.off_watts for name, group in self._groups.items()}
        self._rates = dict.fromkeys(self._groups, 0.0)
        self._busy: Mapping[str, float] | None = None
        self._booting: set[str] = set()
        self._arrivals: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._step = 0
        self._meters = [_wire(meter, site) for meter in site.meters]
        timings = {meter.name: stated_timing(meter) for meter in site.meters}
        self._lagging = {name: LaggingMeter(timing, self._sample) for name, timing in timings.items() if any(timing)}

    def obey(self, decision: Decision) -> None:
        for name in decision.stop:
            del self.duty[name], self.pace[name]
            self._begin(name, "stopped", self._groups[name].stop_seconds + HANDOVER_SECONDS)
        for name in decision.start:
            if name not in self._booting:
                self._booting.add(name)
                self.starts += 1
                self._begin(name, "running", self._groups[name].boot_seconds)
        if self._curves:
            for name, limit_w in (*decision.gpu_limit.items(), *decision.cpu_limit.items()):
                self._set_limit(name, limit_w)
                self._run({name: self.duty[name]})
        if decision.duty:
            self._run(decision.duty)

    def occupy(self, busy: Mapping[str, float]) -> None:
        """Set the share of each node's cores that has a job."""
        if busy != self._busy:
            self._busy = dict(busy)
            self._run(self.duty)

    def readings(self, office: float) -> dict[str, float]:
        """Return what the meters show at the end of this sample, to the milliwatt. Call it once a sample."""
        readings = {
            name: round(office_share * office + rest_share * self.watts + (self._sum(weights) if weights else 0.0), 3)
            for name, office_share, rest_share, weights in self._meters
        }
        for name, meter in self._lagging.items():
            if (shown := meter.read(readings.pop(name))) is not None:
                readings[name] = shown
        return readings

    def advance(self) -> None:
        self._step += 1
        self.news = dict(self._arrivals.pop(self._step, ()))
        for name, state in self.news.items():
            if state == "running":
                self._booting.remove(name)
                if name in self._curves:
                    self._set_limit(name, math.inf)
                self._run({name: 0.0})
            else:
                self._hold(name, self._groups[name].off_watts)

    def _sum(self, weights: Mapping[str, float]) -> float:
        draw = self._draw
        return sum(draw[name] * weight for name, weight in weights.items())

    def _set_limit(self, name: str, limit_w: float) -> None:
        group, (settings_w, swings_w, speeds) = self._groups[name], self._curves[name]
        share = self._speed_shares[name] = float(np.interp(limit_w, settings_w, speeds))
        self._figures[name] = (group.idle_watts, float(np.interp(limit_w, settings_w, swings_w)), group.speed * share)

    def _run(self, duties: Mapping[str, float]) -> None:
        self.duty.update(duties)
        figures, draw, rates, busy = self._figures, self._draw, self._rates, self._busy
        more_watts = more_rate = 0.0
        for name, duty in duties.items():
            idle, swing, speed = figures[name]
            load = duty if busy is None else duty * busy.get(name, 0.0)
            watts, rate = idle + swing * load, speed * load
            more_watts += watts - draw[name]
            more_rate += rate - rates[name]
            draw[name], rates[name], self.pace[name] = watts, rate, duty * self._speed_shares[name]
        self.watts += more_watts
        self.rate += more_rate

    def _begin(self, name: str, goal: str, seconds: float) -> None:
        self._arrivals[self._step + max(1, math.ceil(seconds / self._sample))].append((name, goal))
        self._hold(name, transition_watts(self._groups[name]))

    def _hold(self, name: str, watts: float) -> None:
        self.watts += watts - self._draw[name]
        self.rate -= self._rates[name]
        self._draw[name], self._rates[name] = watts, 0.0


def _wire(meter: Meter, site: Site) -> tuple[str, float, float, dict[str, float]]:
    """Return a meter's name, its shares of the office and of the cluster, and what else it sees of single nodes.

    A load file has one figure for the office, so meters that add up each get an equal part, and a circuit gets none.
    """
    alike = [other for other in site.meters if other.measures == meter.measures]
    office_share = 1 / len(alike) if meter.measures in ("building", "office") else 0.0
    seen = dict.fromkeys(site.nodes, 0.0) | site.shares_seen_by(meter)
    [(usual, _)] = Counter(seen.values()).most_common(1)
    return meter.name, office_share, usual, {name: share - usual for name, share in seen.items() if share != usual}
