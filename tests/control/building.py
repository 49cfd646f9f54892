"""A building for the controller's tests. It shares no code with the simulator, and refuses any order out of turn."""

import json
import math
import random
from collections import defaultdict
from datetime import datetime
from statistics import fmean

import tomlkit

from wattherd.control import Controller, Observation, Orders
from wattherd.site import parse_site

MONDAY = datetime.fromisoformat("2026-01-05T00:00+00:00").timestamp()
SERVER = {"cores": 4, "off_watts": 5, "idle_watts": 100, "full_watts": 300, "boot_seconds": 60, "stop_seconds": 20}
MAINS = {"name": "mains", "measures": "building"}


def make_site(limits=(), nodes=({"name": "n[01-10]"},), meters=(MAINS,), bands=(), **settings):
    tables = {"meters": list(meters), "limits": list(limits), "bands": list(bands)}
    document = {"site": settings, "nodes": [SERVER | group for group in nodes]}
    return parse_site(tomlkit.dumps(document | {key: value for key, value in tables.items() if value}))


def restless(seed=1, low=800, high=2800):
    """An office that jumps to a new level every few minutes."""
    dice = random.Random(seed)
    levels = [dice.uniform(low, high) for _ in range(2000)]
    return lambda time: levels[int((time - MONDAY) // 230)]


class Lag:
    """Passes a building's total on as a real meter would, with a watt of noise. It is a `Building.tamper`."""

    def __init__(self, building, timing, pushed=False):
        self._totals, self._pushed, self._shown, self._dice = building.totals, pushed, {}, random.Random(1)
        self._delay, self._refresh, self._average = (round(seconds / building.sample) for seconds in timing)

    def __call__(self, _):
        end = len(self._totals) - self._delay
        if end > 0 and not (end - 1) % (self._refresh or 1):
            mean = fmean(self._totals[max(0, end - (self._average or 1)) : end])
            self._shown = {"mains": mean + self._dice.gauss(0, 1)}
            return self._shown
        return {} if self._pushed else self._shown


class Building:
    def __init__(self, site, start=MONDAY, real_watts=1.0):
        self.site, self.time, self.real_watts = site, start, real_watts
        self.sample = site.settings.sample_seconds
        self.controller = Controller(site)
        self.state = dict.fromkeys(site.nodes, "stopped")
        self.duty = dict.fromkeys(site.nodes, 0.0)
        self.news = dict(self.state)
        self.arrivals = {}
        self.deaf = set()
        """Nodes that ignore their wakes."""
        self.demand, self.orders = None, Orders()
        self.tamper = lambda readings: readings
        self.counter = None
        """Turns the energy so far, in Wh, into what the mains meter's counter shows."""
        self.readings = {}
        self.totals, self.work = [], 0.0
        self.meter_log = defaultdict(list)
        self.starts, self.wakes, self.stops = defaultdict(list), [], []

    @property
    def running(self):
        return [name for name, state in self.state.items() if state == "running"]

    @property
    def alarms(self):
        return {alarm.key: alarm.text for alarm in self.controller.status().alarms}

    def run(self, minutes, office):
        """`office` is watts, watts by meter, or a function of the time that gives either."""
        for _ in range(round(minutes * 60 / self.sample)):
            self.step(office(self.time) if callable(office) else office)
        return self

    def step(self, office):
        readings = self.tamper(self.readings)
        demand = self.demand(self) if callable(self.demand) else self.demand
        counters = {"mains": self.counter(sum(self.totals) * self.sample / 3600)} if self.counter else {}
        seen = Observation(self.time, readings, self.news, demand, self.orders, counters)
        self.decision = self.controller.decide(self._add_reports(seen))
        self._obey(self.decision, readings)
        self._measure(office, demand)
        self.time += self.sample
        self.news = {name: state for name, (when, state) in self.arrivals.items() if when <= self.time}
        for name, state in self.news.items():
            del self.arrivals[name]
            self.state[name], self.duty[name] = state, 0.0

    def crash(self, name):
        self.state[name] = self.news[name] = "stopped"

    def restart(self, site=None, remember=True):
        memory = json.loads(json.dumps(self.controller.memory(), allow_nan=False))
        self.controller = Controller(site or self.site, memory if remember else None)
        self.news = {name: state for name, state in self.state.items() if state in ("running", "stopped")}

    def reload(self):
        """The host tells the new controller of the nodes before its first reading."""
        self.controller = self.controller.successor(self.site)
        running = dict.fromkeys(self.running, "running")
        self.controller.decide(Observation(self.time, {}, running, self.demand, Orders(paused=True)))

    def means(self, minutes, series=None, rolling=False):
        series, length = series or self.totals, round(minutes * 60 / self.sample)
        return [fmean(series[n : n + length]) for n in range(0, len(series) - length + 1, 1 if rolling else length)]

    def _add_reports(self, observation):
        return observation

    def _swing(self, name):
        """A busy node's watts above idle at full duty, and its share of full speed."""
        group = self.site.nodes[name].group
        return group.full_watts - group.idle_watts, 1.0

    def _obey(self, decision, readings):
        assert decision.reason
        for name in decision.stop:
            assert self.state[name] == "running", f"stop {name} while {self.state[name]}"
            assert decision.reasons[name]
            self.stops.append(name)
            self._begin(name, "stopping", "stopped", self.site.nodes[name].group.stop_seconds)
        for name in decision.start:
            assert self.state[name] in ("stopped", "booting"), f"start {name} while {self.state[name]}"
            assert any(map(math.isfinite, readings.values())), f"start {name} without a reading"
            assert decision.reasons[name]
            self.wakes.append(name)
            if self.state[name] == "stopped" and name not in self.deaf:
                group = self.site.nodes[name].group
                self.starts[name].append(self.time)
                assert sum(self.time - when < 86400 for when in self.starts[name]) <= group.max_starts_per_day
                self._begin(name, "booting", "running", group.boot_seconds)
        for name, duty in decision.duty.items():
            assert 0 <= duty <= 1
            assert self.state[name] == "running", f"duty for {name} while {self.state[name]}"
            self.duty[name] = duty

    def _begin(self, name, state, goal, seconds):
        self.state[name], self.arrivals[name] = state, (self.time + seconds, goal)

    def _measure(self, office, demand):
        draw = {}
        for name, node in self.site.nodes.items():
            group, state = node.group, self.state[name]
            load = self.duty[name] * (demand.busy.get(name, 0) if demand else 1) if state == "running" else 1
            swing, speed = self._swing(name)
            on = (group.idle_watts + load * swing) * self.real_watts
            draw[name] = group.off_watts if state == "stopped" else on
            self.work += group.speed * speed * load * self.sample * (state == "running")
        self.cluster = sum(draw.values())
        parts = office if isinstance(office, dict) else {}
        whole = sum(parts.values()) if parts else office
        self.totals.append(whole + self.cluster)
        self.readings = {}
        for meter in self.site.meters:
            nodes = sum(draw[name] for name in self.site.nodes_behind(meter) or draw)
            own = parts.get(meter.name, 0 if parts or meter.measures in ("nodes", "circuit", "solar") else whole)
            self.readings[meter.name] = own + (0 if meter.measures in ("office", "solar") else nodes)
            self.meter_log[meter.name].append(self.readings[meter.name])
