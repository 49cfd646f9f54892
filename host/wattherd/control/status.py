"""The controller's state, put for people."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wattherd.common.formatting import count, power
from wattherd.control.demand import NodeDemand
from wattherd.control.duty import fallback_duty
from wattherd.control.messages import Alarm, MeterFinding, NodeStatus, Reason, Status
from wattherd.control.node_states import NodeStates
from wattherd.control.nodes import NodeClass
from wattherd.control.rules import LimitRule, Rule
from wattherd.control.sharing import NodeAllocator, NodeSetting
from wattherd.control.topology import Topology

SURE_READINGS = 6
"""Fewer readings above `office_max_watts` may be caused by the nodes, whose work changes between readings."""


class StatusBuilder(NamedTuple):
    """Reads the controller's parts, and changes none of them."""

    nodes: NodeStates
    demand: NodeDemand
    topology: Topology
    limits: Sequence[LimitRule]
    rules: Sequence[Rule]
    by_node: NodeAllocator | None

    def status(self, now: float, listening_since: float, reason: Reason, meters: tuple[MeterFinding, ...]) -> Status:
        """Return the whole status."""
        building, words = self.topology.building, str(reason)
        stated = list({id(rule.spec): rule for rule in reversed(self.limits)}.values())
        stated.sort(key=self.limits.index)
        whole = [rule.budget_w for rule in self.rules if len(rule.zone.classes) == len(self.nodes.classes)]
        budget_w = min(whole, default=math.inf)
        # Chassis meters see what the model of the nodes misses.
        unmodelled_w = self._unmodelled_w(now)
        office_w = building.other_load_w - unmodelled_w
        if not building.may_export:
            office_w = max(0.0, office_w)
        return Status(
            time=now,
            building_watts=None if building.is_stale else building.measured_w,
            office_watts=None if building.is_stale else office_w,
            cluster_watts=building.draw_w + unmodelled_w if building.is_stale else building.measured_w - office_w,
            budget_watts=None if budget_w == math.inf else max(0.0, budget_w),
            reason=words,
            fallback_duty=self._fallback_duty(),
            limits=tuple(rule.status(now, is_controlled=reason.code != "paused") for rule in stated),
            nodes=tuple(self._nodes(now, words)),
            alarms=(*self._meter_alarms(now, listening_since), *self._limit_alarms(stated), *self.nodes.alarms(now)),
            office_peak_watts=building.max_other_load_w or building.forecast.peak_w or None,
            surplus=tuple(self.demand.surplus),
            meter_findings=meters,
            reason_code=reason.code,
        )

    def _unmodelled_w(self, now: float) -> float:
        chassis = [meter for meter in reversed(self.topology.meters) if meter.measures == "nodes"]
        return sum({each.name: each.other_load_w for each in chassis if now <= each.usable_until}.values())

    def _fallback_duty(self) -> float:
        rooms = []
        for rule in self.rules:
            zone = rule.zone
            if not isinstance(rule, LimitRule):
                rooms.append((min(rule.budget_w, rule.sustained_w), zone.classes))
            elif zone.max_other_load_w is None:
                peak_w = max(zone.forecast.peak_w, zone.worst_w(math.inf, rule.limit_w))
                rooms.append((rule.limit_w - peak_w, zone.classes))
            else:
                rooms.append((rule.limit_w - zone.max_other_load_w, zone.classes))
        return fallback_duty(rooms)

    def _nodes(self, now: float, budget: str) -> Iterator[NodeStatus]:
        settings, engine = self.by_node.describe() if self.by_node else {}, self.demand.engine
        for name, each in self.nodes.class_of.items():
            if name in each.running:
                busy = min(1.0, engine.busy.get(name, 0.0)) if engine else 1.0
                setting = settings.get(name) or NodeSetting(each.duty, each.swing_w * each.duty * busy)
                yield self._running_node(name, each, setting, _describe_work(setting, budget) if busy else "idle", now)
            else:
                yield self._other_node(name, each, now, budget)

    def _running_node(
        self, name: str, node_class: NodeClass, setting: NodeSetting, work: str, now: float
    ) -> NodeStatus:
        watts, kept = node_class.off_w + node_class.idle_w + setting.above_idle_w, self.demand.why_kept(name)
        starts, reason = self.nodes.starts_today(name, now), f"{kept}; {work}" if kept else work
        is_gpu = setting.device is not None and setting.device.kind == "gpu"
        gpu_w, cpu_w = (setting.limit_w, None) if is_gpu else (None, setting.limit_w)
        return NodeStatus(name, "running", None, setting.duty, watts, starts, reason, gpu_w, cpu_w, setting.pace)

    def _other_node(self, name: str, node_class: NodeClass, now: float, budget: str) -> NodeStatus:
        starts, off_w = self.nodes.starts_today(name, now), node_class.off_w
        if name in node_class.stopped:
            cause, engine = self._why_unavailable(name, starts, now), self.demand.engine
            is_unneeded = engine and not engine.wants and not self.demand.why_kept(name)
            reason = cause or ("no work waits" if is_unneeded else budget)
            return NodeStatus(name, "stopped", None, 0.0, off_w, starts, reason, unavailable=bool(cause))
        watts, reason = off_w + node_class.transition_w, self.nodes.reasons[name]
        return NodeStatus(name, "pending", "up" if name in node_class.booting else "down", 0.0, watts, starts, reason)

    def _why_unavailable(self, name: str, starts: int, now: float) -> str:
        """Return why a stopped node cannot be started whatever the power and the work, or else nothing."""
        nodes, demand = self.nodes, self.demand
        if demand.holds.get(name) == "off":
            return "held off"
        if nodes.aside_until.get(name, now) > now:
            return "set aside, since it does not wake"
        if starts >= nodes.class_of[name].spec.max_starts_per_day:
            return f"has used its {count(starts, 'start')} for these 24 hours"
        return ""

    def _meter_alarms(self, now: float, listening_since: float) -> Iterator[Alarm]:
        zones = self.topology.zones.values()
        faults = {meter.name: fault for meter in self.topology.meters if (fault := meter.fault(now, listening_since))}
        is_stale = any(zone.is_stale and zone.sources for zone in zones)
        effect = "Nothing starts and load is shed until it is back." if is_stale else "Control goes on without it."
        for name, fault in faults.items():
            yield Alarm(f"meter:{name}", f"Meter {name} {fault}. {effect}")
        doubted = {zone.meters[0].name: zone.counter.ratio for zone in zones if zone.counter.is_wrong}
        for name, ratio in doubted.items():
            text = f"The energy counter of meter {name} shows {ratio:.0%} of its readings' energy, so it is not used."
            yield Alarm(f"counter:{name}", f"{text} Check the meter's model and scale.")

    def _limit_alarms(self, limits: Sequence[LimitRule]) -> Iterator[Alarm]:
        for n, rule in enumerate(limits, 1):
            zone = rule.zone
            shortfall_w = zone.forecast.level_w + zone.min_w - rule.limit_w
            if rule.active and not zone.is_stale and shortfall_w > 0:
                text = (
                    f"The load is {power(shortfall_w)} over {rule.title}, even with all nodes off that can be stopped."
                )
                yield Alarm(f"limit:{n}", text)
        building = self.topology.building
        if building.readings_above_max >= SURE_READINGS and not building.is_stale:
            office = f"The office draws {power(building.forecast.level_w)}"
            yield Alarm("office_max", f"{office}, above office_max_watts. Raise that, or the limit may not hold.")


def _describe_work(setting: NodeSetting, budget: str) -> str:
    if setting.duty < 1:
        return f"slowed: {budget}"
    if setting.device and setting.limit_w and setting.limit_w < setting.device.limits.max_watts:
        what = "each card is" if setting.device.kind == "gpu" else "its processors are"
        return f"{what} limited to {power(setting.limit_w)}: {budget}"
    return "working at full duty"
