"""Shares out the budgets node by node, as power limits and duty, so that the last watt buys the same work everywhere.

Each node has a ladder of steps. The first takes it from duty 0 to duty 1 at its knee, the limit that does most work
for a watt. Each further step raises the limit, and buys less than the one before. The steps of all nodes are granted
in the order of their tier and then of their work for a watt, until the watts run out.

`duty.py` does the same by whole classes, which costs far less. It serves until a node has a device or a tier.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wattherd.control.demand import NodeDemand
from wattherd.control.devices import DeviceModel
from wattherd.control.duty import STEPS
from wattherd.control.messages import Observation
from wattherd.control.node_states import NodeStates
from wattherd.control.power_limits import DeviceSpec, Kind
from wattherd.control.rules import Rule
from wattherd.series.localtime import Series

TRICKLE = 0.02
"""Every node gets this much duty before any gets more, so that no job stands still, and its draw can be read."""
GRADE = 1.03
"""Steps whose work for a watt differs by less than this factor are granted together, so alike nodes fare alike."""
GRADES = 2048
"""A tier has so many grades, which span far more than any site's nodes differ by."""
STALE = 0.005
"""The steps are worked out again once a class's swing has moved by this share."""
TINY = 1e-9
Rows = NDArray[np.intp]


class Changes(NamedTuple):
    """Holds the duties and power limits that differ from the last ones."""

    duty: dict[str, float]
    gpu_limit: dict[str, float]
    cpu_limit: dict[str, float]


class NodeSetting(NamedTuple):
    """How one running node is set. The last three are given where it takes a power limit."""

    duty: float
    above_idle_w: float
    device: DeviceSpec | None = None
    limit_w: float | None = None
    pace: float | None = None


class Ladders(NamedTuple):
    """The steps of each unit, which is a node or a gang. Column 0 is duty, and column k ends at setting k."""

    knee: Rows
    watts: Series
    efficiency: Series


class StepQueue(NamedTuple):
    """All steps, in batches that are granted together. It serves until the nodes or what is known of them change."""

    ladders: Ladders
    watts: Series
    batch: Rows
    """These two give each step's watts and batch, with the duty step split in two."""
    asked_w: list[dict[int, float]]
    """What each batch asks of each rule, by the rule's number."""
    speeds: Series
    swings_w: list[float]
    """Each class's swing when the queue was made."""


class NodeAllocator:
    """Holds each node's duty and power limit, in the rows of the `DeviceModel`."""

    def __init__(self, nodes: NodeStates, demand: NodeDemand) -> None:
        self.tightest: Rule | None = None
        """The rule that holds a limit or a duty down, if one does."""
        self._nodes, self._demand = nodes, demand
        self.devices = DeviceModel(nodes.classes)
        self._names = list(self.devices.row_of)
        count = len(self._names)
        self._class = np.repeat(np.arange(len(nodes.classes)), [len(each.names) for each in nodes.classes])
        self._duty = np.array([each.duty for each in nodes.classes])[self._class]
        self._limit_w = self.devices.settings_w[:, -1].copy()
        self._pace = np.ones(count)
        self._is_running, self._unsent = np.zeros(count, dtype=bool), np.zeros(count, dtype=bool)
        self._busy, self._planned = np.zeros(count), np.zeros(count)
        self._unit, self._tier = np.arange(count), np.zeros(count, dtype=np.intp)
        self._read_at = math.inf
        self._queue: StepQueue | None = None
        self._zones: list[object] | None = None
        self._circuit = np.zeros(count, dtype=np.intp)
        """Nodes that are under the same rules have the same number here."""
        self._rules_of: list[list[int]] = []

    def refresh(self) -> None:
        """Take in which nodes run, how busy they are, and their work's gangs and tiers."""
        demand, row_of = self._demand, self.devices.row_of
        engine, was_running = demand.engine, self._is_running
        running = [name for each in self._nodes.classes for name in each.running]
        self._is_running = np.zeros_like(was_running)
        self._is_running[[row_of[name] for name in running]] = True
        gone = was_running & ~self._is_running
        self._duty[gone], self._limit_w[gone] = 0.0, self.devices.settings_w[gone, -1]
        self._unsent |= self._is_running & ~was_running
        was_busy, self._busy = self._busy, self._is_running.astype(float)
        self._planned, self._unit, self._tier = self._busy, np.arange(len(row_of)), np.zeros_like(self._tier)
        if engine:
            self._busy = np.array([engine.busy.get(name, 0.0) for name in self._names]).clip(0, 1) * self._is_running
            if not demand.always_full:
                self._planned = np.where(self._busy == 0, self._is_running * bool(engine.wants), self._busy)
            for name, tier in engine.tiers.items():
                if name in row_of:
                    self._tier[row_of[name]] = tier
            for gang in engine.gangs:
                if rows := [row_of[name] for name in gang if name in row_of]:
                    self._unit[rows], self._tier[rows] = self._unit[rows[0]], self._tier[rows].max()
        self.devices.forget((was_busy > 0) & (self._busy == 0))
        self._queue = None

    def read(self, observation: Observation) -> None:
        """Take in what the nodes' devices report."""
        devices, now = self.devices, observation.time
        for name in devices.take_hardware(observation.hardware):
            row = devices.row_of[name]
            lowest_w, highest_w = devices.settings_w[row, [0, -1]]
            self._limit_w[row] = self._limit_w[row] if lowest_w <= self._limit_w[row] <= highest_w else highest_w
            self._unsent[row], self._queue = True, None
        readings: dict[Kind, Mapping[str, float]] = {"gpu": observation.gpu_watts, "cpu": observation.cpu_watts}
        for kind, watts in readings.items():
            if watts and devices.take_readings(kind, watts, self._duty * self._busy, self._limit_w):
                self._queue = None
        devices.take_progress(observation.progress, max(0.0, now - self._read_at), self._duty, self._limit_w)
        self._read_at = now

    def share(self, rules: Sequence[Rule]) -> Changes:
        """Set each node's duty and limit, and return those that change."""
        self._note_rules(rules)
        swings_w = [each.swing_w for each in self._nodes.classes]
        queue = self._queue
        if queue is None or any(
            abs(new - old) > STALE * old for new, old in zip(swings_w, queue.swings_w, strict=True)
        ):
            queue = self._queue = self._line_up(swings_w)
        shares = np.array(self._fill(queue.asked_w, rules))
        duty, setting = _climb(queue.ladders, (shares[queue.batch] * queue.watts).sum(axis=1))
        return self._order(duty[self._unit], setting[self._unit], queue.speeds)

    def hold(self) -> Changes:
        """Return the orders for the nodes that have none yet, and leave the others as they are."""
        fresh = self._unsent & (self._duty == 0)
        self._duty[fresh] = np.array([each.duty for each in self._nodes.classes])[self._class[fresh]]
        return self._changes(self._unsent, self._unsent)

    def publish_draw(self) -> None:
        """Tell each class what its nodes are set to draw, for the power model."""
        load, devices = self._duty * self._busy, self.devices
        device_w = load * devices.above_idle_w(self._limit_w[:, None])[:, 0]
        sums = (self._sum_classes(each).tolist() for each in (load * (1 - devices.swing_share), device_w))
        for each, swing_count, class_w in zip(self._nodes.classes, *sums, strict=True):
            each.swing_count, each.device_w = swing_count, class_w

    def publish_curves(self) -> None:
        """Tell each class how its nodes' work goes with their watts, for switching."""
        watts, speeds = self._curves(at_worst=False)
        first, demand = 0, self._demand
        demand.efficiency, self._queue = {}, None
        for each in self._nodes.classes:
            rows, first = slice(first, first + len(each.names)), first + len(each.names)
            if not self.devices.swing_share[rows].any():
                each.curve = None
                continue
            weights = self._busy[rows] + TINY
            each.curve = (weights @ watts[rows] / weights.sum(), weights @ speeds[rows] / weights.sum())
            best = each.speed * (speeds[rows] / (each.idle_w + watts[rows])).max(axis=1)
            demand.efficiency.update(zip(each.names, best.tolist(), strict=True))

    def describe(self) -> dict[str, NodeSetting]:
        """Return how each running node is set."""
        devices = self.devices
        swing_w = self._rest_w() + devices.above_idle_w(self._limit_w[:, None])[:, 0]
        columns = (self._duty, swing_w * self._duty * self._busy, self._limit_w, self._pace * self._duty)
        duty, watts, limit_w, pace = (each.tolist() for each in columns)
        described = {}
        for row in np.flatnonzero(self._is_running).tolist():
            name = self._names[row]
            described[name] = NodeSetting(duty[row], watts[row])
            if (device := devices.device_of.get(name)) and device.takes_limit:
                described[name] = NodeSetting(duty[row], watts[row], device, limit_w[row], pace[row])
        return described

    def dump_state(self) -> dict[str, Any]:
        """Return each running node's duty and limit, and what was learnt of its draw, as JSON."""
        return {
            name: [float(self._duty[row]), float(self._limit_w[row]), *self.devices.dump_state(name)]
            for row, name in enumerate(self._names)
            if self._is_running[row]
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave, for the nodes that the site still has."""
        for name, (duty, limit_w, *learnt) in state.items():
            if (row := self.devices.row_of.get(name)) is not None:
                self._duty[row], self._limit_w[row] = min(1.0, max(0.0, float(duty))), max(1.0, float(limit_w))
                self.devices.load_state(name, learnt)

    def _rest_w(self) -> Series:
        """Return each node's swing beside its device."""
        swing_w: Series = np.array([each.swing_w for each in self._nodes.classes])[self._class]
        return swing_w * (1 - self.devices.swing_share)

    def _curves(self, at_worst: bool) -> tuple[Series, Series]:
        """Return each busy node's watts above idle, and its share of full speed, at each setting."""
        devices = self.devices
        return self._rest_w()[:, None] + devices.above_idle_w(devices.settings_w, at_worst), devices.speeds()

    def _sum_units(self, table: Series) -> Series:
        if not (self._demand.engine and self._demand.engine.gangs):
            return table
        sums = np.full_like(table, TINY**2)
        np.add.at(sums, self._unit, table)
        return sums

    def _sum_classes(self, values: Series) -> Series:
        return np.asarray(np.bincount(self._class, values, len(self._nodes.classes)), dtype=float)

    def _note_rules(self, rules: Sequence[Rule]) -> None:
        if (zones := [rule.zone for rule in rules]) != self._zones:
            under: dict[object, list[int]] = {each: [] for each in self._nodes.classes}
            for n, rule in enumerate(rules):
                for each in rule.zone.classes:
                    under[each].append(n)
            numbers = {key: n for n, key in enumerate(dict.fromkeys(map(tuple, under.values())))}
            self._circuit = np.array([numbers[tuple(each)] for each in under.values()])[self._class]
            self._zones, self._rules_of = list(zones), [list(key) for key in numbers]
            self._queue = None

    def _line_up(self, swings_w: list[float]) -> StepQueue:
        """Put the steps of all units in the order in which they are granted."""
        watts, speeds = self._curves(at_worst=self._demand.always_full)
        # A node with no work is ranked as if it had some, so that work which reaches it finds a fair setting.
        load = np.maximum(self._planned, TINY)[:, None]
        speed = np.array([each.speed for each in self._nodes.classes])[self._class, None]
        ladders = _ladders(self._sum_units(watts * load), self._sum_units(speeds * speed * load))
        own_w = _step_watts(watts * load, ladders.knee[self._unit]) * self._is_running[:, None]
        grade = np.log(ladders.efficiency) / math.log(GRADE)
        rank = (GRADES // 2 - grade.clip(1 - GRADES // 2, GRADES // 2)).astype(np.intp)
        rank += GRADES * (2 - self._tier.clip(-1, 1))[:, None]
        # Each unit's first watts come before anyone's others, so that no job stands still while others run.
        rank = np.column_stack([np.zeros(len(rank), dtype=np.intp), rank])
        circuits = len(self._rules_of)
        keys, batch = np.unique(rank * circuits + self._circuit[:, None], return_inverse=True)
        batch = batch.reshape(rank.shape)
        cells = batch[self._unit] * circuits + self._circuit[:, None]
        cells_w = np.bincount(cells.ravel(), _with_trickle(own_w).ravel())
        asked_w: list[dict[int, float]] = [{} for _ in keys]
        for cell, watts in zip(np.flatnonzero(cells_w).tolist(), cells_w[cells_w > 0].tolist(), strict=True):
            asked = asked_w[cell // circuits]
            for n in self._rules_of[cell % circuits]:
                asked[n] = asked.get(n, 0.0) + watts
        return StepQueue(ladders, _with_trickle(ladders.watts), batch, asked_w, speeds, swings_w)

    def _fill(self, asked_w: Sequence[Mapping[int, float]], rules: Sequence[Rule]) -> list[float]:
        """Return the share that each batch of steps gets, given in turn from what the rules have left."""
        left_w = [rule.budget_w - rule.zone.zero_duty_w for rule in rules]
        self.tightest, shares = None, []
        for asked in asked_w:
            share = 1.0
            for n, watts in asked.items():
                if left_w[n] < watts * share:
                    share = max(0.0, left_w[n] / watts)
                    self.tightest = self.tightest or rules[n]
            for n, watts in asked.items():
                left_w[n] -= watts * share
            shares.append(share)
        return shares

    def _order(self, duty: Series, setting: Series, speeds: Series) -> Changes:
        settings_w, rows = self.devices.settings_w, np.arange(len(duty))
        lowest_w, highest_w, last = settings_w[:, 0], settings_w[:, -1], settings_w.shape[1] - 1
        limit_w = np.maximum(lowest_w, np.floor(lowest_w + (highest_w - lowest_w) * setting / last))
        limit_w = np.where((setting > last - 1e-6) | ~self._is_running, highest_w, limit_w)
        duty = np.floor(duty * STEPS + 1e-6) / STEPS * self._is_running
        below = np.minimum(setting.astype(np.intp), last - 1)
        self._pace = speeds[rows, below] + (setting - below) * (speeds[rows, below + 1] - speeds[rows, below])
        has_new_duty, has_new_limit = self._unsent | (duty != self._duty), self._unsent | (limit_w != self._limit_w)
        self._duty, self._limit_w = duty, limit_w
        for each, total in zip(self._nodes.classes, self._sum_classes(duty).tolist(), strict=True):
            each.duty = total / len(each.running) if each.running else 0.0
        return self._changes(has_new_duty, has_new_limit)

    def _changes(self, has_new_duty: NDArray[np.bool_], has_new_limit: NDArray[np.bool_]) -> Changes:
        names, device_of = self._names, self.devices.device_of
        duty, limit_w = self._duty.tolist(), self._limit_w.tolist()
        rows = np.flatnonzero(has_new_duty & self._is_running).tolist()
        changes = Changes({names[row]: duty[row] for row in rows}, {}, {})
        for row in np.flatnonzero(has_new_limit & self._is_running).tolist():
            if (device := device_of.get(names[row])) and device.takes_limit:
                (changes.gpu_limit if device.kind == "gpu" else changes.cpu_limit)[names[row]] = limit_w[row]
        self._unsent = np.zeros_like(self._unsent)
        return changes


def _ladders(watts: Series, work: Series) -> Ladders:
    """Turn each unit's watts and work at each setting into steps. Of equally good knees, the highest is taken."""
    efficiency = work / np.maximum(watts, TINY**2)
    is_best = efficiency >= efficiency.max(axis=1, keepdims=True) * (1 - TINY)
    knee = watts.shape[1] - 1 - np.argmax(is_best[:, ::-1], axis=1)
    steps_w = np.maximum(_step_watts(watts, knee), TINY**2)
    slopes = _step_watts(work, knee) / steps_w
    is_under_knee = np.arange(watts.shape[1]) <= knee[:, None]
    slopes = np.where(is_under_knee, slopes[:, :1], slopes)
    return Ladders(knee, steps_w, np.minimum.accumulate(np.maximum(slopes, TINY), axis=1))


def _step_watts(table: Series, knee: Rows) -> Series:
    """Return the rise of each step: all that a row has at its knee first, and then what each higher setting adds."""
    at_knee = np.take_along_axis(table, knee[:, None], axis=1)
    return np.diff(np.maximum(table, at_knee), axis=1, prepend=0.0)


def _with_trickle(steps_w: Series) -> Series:
    """Split the duty step into its first few per cent and the rest."""
    return np.column_stack([TRICKLE * steps_w[:, 0], (1 - TRICKLE) * steps_w[:, 0], steps_w[:, 1:]])


def _climb(ladders: Ladders, granted_w: Series) -> tuple[Series, Series]:
    """Return the duty and the setting, which may lie between two, that each unit reaches on its watts."""
    tops_w = np.cumsum(ladders.watts, axis=1)
    climbed = (1 + (granted_w[:, None] * (1 + TINY) - tops_w) / ladders.watts).clip(0, 1)
    is_above_knee = np.arange(tops_w.shape[1]) > ladders.knee[:, None]
    return climbed[:, 0], ladders.knee + (climbed * is_above_knee).sum(axis=1)
