"""The controller's one turn: read the meters, let each rule make its budget, then stop, start and set duty."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any

from wattherd.control import state
from wattherd.control.aligned import AlignedWindow
from wattherd.control.bands import Bands
from wattherd.control.battery import Batteries
from wattherd.control.breaker import Breaker
from wattherd.control.calendar import window_around
from wattherd.control.demand import NodeDemand
from wattherd.control.duty import DutyAllocator
from wattherd.control.messages import Decision, MeterFinding, Observation, Orders, PastLoad, Reason, Status
from wattherd.control.node_states import NodeStates
from wattherd.control.nodes import node_classes
from wattherd.control.power_limits import device_of
from wattherd.control.power_model import PowerModel
from wattherd.control.profile import LoadProfile
from wattherd.control.rolling import RollingWindow
from wattherd.control.rules import CapRule, LimitRule, PlannedCapRule, Rule, literal, start_lead_s
from wattherd.control.sharing import Changes, NodeAllocator
from wattherd.control.status import StatusBuilder
from wattherd.control.switching import Switching, shed
from wattherd.control.topology import Topology
from wattherd.series.localtime import HOUR
from wattherd.site import Site

PAUSED = Reason("control is paused, so every state and duty stays as it is", code="paused")
UNBOUNDED = Reason("no rule holds the nodes back", code="room")
NO_READING = Reason("there is no good meter reading, so nothing starts", code="no_reading")


class Controller:
    """Decides what the nodes do. Call `decide` with each batch of readings, and at least once a sample even with none.

    `memory` is what an earlier controller's `memory()` gave. The site may have changed since.
    """

    def __init__(self, site: Site, memory: Mapping[str, Any] | None = None) -> None:
        settings, classes = site.settings, node_classes(site)
        self._nodes, self._model = NodeStates(classes), PowerModel(classes)
        self._topology = Topology(site, self._model)
        self._batteries = Batteries(site)
        self._limits = _limit_rules(site, self._topology)
        self._zones = list(self._topology.zones.values())
        self._bands = Bands(self._topology.office, site.bands) if site.bands else None
        self._demand = NodeDemand(self._nodes, always_full=settings.office_max_watts is not None)
        idle_s = settings.idle_minutes * 60
        self._switching = Switching(self._nodes, self._demand, self._bands, idle_s, settings.sample_seconds)
        self._duty = DutyAllocator()
        self._by_node: NodeAllocator | None = None
        """This takes the place of `_duty` once any node has a device or a tier."""
        self._rules: list[Rule] = list(self._limits)
        self._orders = Orders()
        self._lookahead_s = max(map(start_lead_s, classes)) + settings.sample_seconds
        self._now, self._listening_since = 0.0, math.inf
        self._reason = NO_READING
        self._carried: set[str] = set()
        """The meters whose value in use came from `Observation.carried`."""
        if memory is not None:
            state.load_state(memory, self._nodes, self._model, self._topology, self._limits, self._set_by_node)
        if any(device_of(each.spec) for each in classes):
            self._set_by_node()
        self._refresh(0.0)
        self._duty.rank(classes, self._rules)
        self._note_draw()

    def decide(self, observation: Observation) -> Decision:
        """Take in what has happened, and return the orders that follow."""
        now, nodes = observation.time, self._nodes
        if observation.clock_step_seconds or now < self._now:
            self._follow_clock(observation.clock_step_seconds, now)
        self._now, self._listening_since = now, min(self._listening_since, now)
        self._take_news(observation)
        self._take_draw(observation)
        may_start = self._read(self._batteries.without_discharge(observation))
        if observation.orders.paused:
            self._make_budgets(now)
            self._reason = PAUSED
            return self._decision(self._by_node.hold() if self._by_node else Changes({}, {}, {}))
        if now >= nodes.next_deadline:
            self._retry_wakes(now, may_start)
        is_planning = self._switching.is_due(now)
        if is_planning or nodes.changed:
            self._refresh(now)
        self._make_budgets(now)
        self._shed(now)
        if is_planning:
            self._duty.rank(nodes.classes, self._rules, self._demand.gangs())
            if self._by_node:
                self._by_node.publish_curves()
            self._switching.plan(now, self._rules, may_start and not any(m.is_overdue for m in self._topology.meters))
            if nodes.changed:
                self._refresh(now)
        rules = self._rules
        changes = self._by_node.share(rules) if self._by_node else Changes(self._duty.share(rules), {}, {})
        self._reason = self._find_reason()
        return self._decision(changes)

    def status(self) -> Status:
        """Return how things stand after the last decision."""
        builder = StatusBuilder(self._nodes, self._demand, self._topology, self._limits, self._rules, self._by_node)
        status = builder.status(self._now, self._listening_since, self._reason, self.meter_findings())
        status = self._batteries.annotate(status)
        return status._replace(band_nodes=self._bands.nodes) if self._bands else status

    def memory(self) -> dict[str, Any]:
        """Return what a restart must not forget, as JSON: the windows' use, the starts and all that was learnt."""
        return state.dump_state(self._nodes, self._model, self._topology, self._limits, self._by_node)

    def successor(self, site: Site) -> "Controller":
        """Return the controller of a changed site. It knows the nodes' recent draw, which late readings will show."""
        successor = Controller(site, self.memory())
        if site.settings.sample_seconds == self._topology.building.sample_s:  # or the history may be too short
            successor._model.take_history(self._model)
        return successor

    def meter_findings(self) -> tuple[MeterFinding, ...]:
        """Return what is known of each meter's timing. It needs no decision, so saved state can be asked too."""
        findings: dict[str, MeterFinding] = {}
        for meter in self._topology.meters:
            if meter.name not in findings:
                rules = [rule for rule in self._limits if rule.zone.slowest_meter is meter]
                cost_w = max([rule.meter_cost_w() for rule in rules if not rule.zone.is_stale], default=0.0)
                is_counted = any(zone.uses_counter(meter) for zone in self._zones)
                findings[meter.name] = meter.finding()._replace(has_counter=is_counted, reserve_watts=round(cost_w, 1))
        return tuple(findings.values())

    def load_profile(self) -> LoadProfile:
        """Return the building's load profile, which the controller goes on recording."""
        return self._topology.building.forecast.profile

    def backfill(self, past: Sequence[PastLoad]) -> None:
        """Take in what happened before this controller looked, oldest first.

        It fills the gaps in the load profile, and the part of each open window that was not measured.
        """
        profile = LoadProfile()
        for span in past:
            profile.record(span.start + span.seconds, span.seconds, span.office_watts)
        for zone in self._topology.whole_building:
            zone.forecast.backfill(profile)
        for rule in self._limits:
            if rule.zone in self._topology.whole_building:
                rule.backfill(past)

    def _set_by_node(self) -> NodeAllocator:
        """Set each node by itself from now on, and no longer by its class."""
        if self._by_node is None:
            self._by_node = NodeAllocator(self._nodes, self._demand)
            self._switching.is_urgent = self._nodes.changed = True
        return self._by_node

    def _follow_clock(self, step_s: float, now: float) -> None:
        """Keep the nodes' past as long ago as it was. If time has run backward, start the readings afresh."""
        step_s = min(step_s, now - self._now)
        self._nodes.follow_clock(step_s)
        self._model.follow_clock(step_s)
        for meter in self._topology.meters:
            meter.reset()
        if now < self._now:
            for meter in self._topology.meters:
                meter.forget_times()
            for zone in self._zones:
                zone.forget_times()

    def _take_news(self, observation: Observation) -> None:
        """Take in the nodes' states, the waiting work and the orders."""
        nodes, demand, orders = self._nodes, self._demand, observation.orders
        for name, news in observation.nodes.items():
            if news == "stopped" and (node_class := nodes.class_of.get(name)) and name in node_class.running:
                for meter in self._topology.meters:
                    meter.allow_for_loss(node_class, observation.time)
        if observation.nodes and nodes.take_news(observation.nodes, observation.time):
            for meter in self._topology.meters:
                meter.reset()
        if observation.demand is not demand.engine and observation.demand != demand.engine:
            demand.engine = observation.demand
            self._switching.is_urgent = nodes.changed = True
        if orders is not self._orders and orders != self._orders:
            self._orders, demand.holds = orders, orders.holds
            self._switching.is_urgent = nodes.changed = True
            for rule in self._limits:
                rule.limit_w = max(rule.spec.watts, orders.free_peak_watts if rule.spec.follow_bill else 0.0)

    def _take_draw(self, observation: Observation) -> None:
        """Bring what the nodes draw up to date, with what their own devices report."""
        nodes, demand = self._nodes, self._demand
        if any(map(any, observation.hardware.values())) or (demand.engine and demand.engine.tiers):
            self._set_by_node()
        if nodes.changed:
            self._refresh(observation.time)
        if self._by_node:
            self._by_node.read(observation)
        if not self._model.has_history:
            # Nodes that are found running at first were running while the first readings were made.
            if self._by_node:
                self._by_node.publish_draw()
            self._model.record(observation.time - 1.0)
            self._note_draw()

    def _read(self, observation: Observation) -> bool:
        """Take in the readings, and say whether they are enough to start a node on."""
        now, model, version = observation.time, self._model, self._model.version
        for meter in self._topology.meters:
            if (value_w := observation.watts.get(meter.name)) is not None:
                meter.take(value_w, observation.energy_wh.get(meter.name), now)
        is_fresh = is_stale = False
        for zone in self._zones:
            if model.version != version:
                zone.follow_model()
                zone.sum_nodes(now)
            zone.read(now)
            if zone.sources:
                is_fresh, is_stale = is_fresh or zone.is_fresh, is_stale or zone.is_stale
        if self._carried or observation.carried:
            self._carried = (self._carried - observation.watts.keys()).union(observation.carried)
            self._carried &= {meter.name for meter in self._topology.meters if now <= meter.usable_until}
        return is_fresh and not is_stale and not self._carried

    def _retry_wakes(self, now: float, may_start: bool) -> None:
        may_wake = may_start and all(rule.budget_w >= rule.zone.zero_duty_w for rule in self._rules)
        if self._nodes.retry_wakes(now, may_wake):
            for meter in self._topology.meters:
                meter.reset()

    def _refresh(self, now: float) -> None:
        self._demand.refresh(now)
        if self._by_node:
            self._by_node.refresh()
        for zone in self._zones:
            zone.sum_nodes(now)
        self._nodes.changed = False

    def _make_budgets(self, now: float) -> None:
        for rule in self._limits:
            rule.update(now)
        orders, building = self._orders, self._topology.building
        if orders.caps or orders.planned_caps or len(self._rules) > len(self._limits):
            soon = [planned for planned in orders.planned_caps if planned.start - now <= self._lookahead_s]
            caps = [CapRule(building, cap) for cap in sorted(orders.caps)[:1]]
            rules = [*self._limits, *caps, *(PlannedCapRule(building, planned, now) for planned in soon)]
            if len(rules) != len(self._rules):
                self._switching.is_urgent = True
                self._duty.rank(self._nodes.classes, rules, self._demand.gangs())
            self._rules = rules
        if self._bands:
            self._bands.update(now, self._nodes.on)

    def _shed(self, now: float) -> None:
        nodes, bands = self._nodes, self._bands
        if bands and (excess := nodes.on - bands.nodes) > 0:
            shed(nodes, self._demand, nodes.classes, excess, lambda _: 1.0, bands.reason(), now)
            self._refresh(now)
            self._make_budgets(now)
        for n in range(len(self._rules)):
            rule = self._rules[n]
            if rule.excess_w > 0 and rule.zone.steady_zero_duty_w > rule.zone.min_w:
                shed(nodes, self._demand, rule.zone.classes, rule.excess_w, rule.saving_w, str(rule.shed_reason()), now)
                if nodes.changed:
                    self._switching.note_shed(now)
                    self._refresh(now)
                    self._make_budgets(now)

    def _find_reason(self) -> Reason:
        rule, bands, building = (self._by_node or self._duty).tightest, self._bands, self._topology.building
        if rule is None and bands and self._nodes.on >= bands.nodes:
            return Reason(literal(bands.reason()), code="bands")
        rule = rule or min(self._rules, key=_headroom_w, default=None)
        if rule and rule.budget_w < math.inf:
            return rule.reason()
        if bands:
            return Reason(literal(bands.reason()), code="bands")
        return NO_READING if building.is_stale and building.sources else UNBOUNDED

    def _note_draw(self) -> None:
        for zone in self._zones:
            zone.note_draw()

    def _decision(self, changes: Changes) -> Decision:
        nodes, (duty, *limits) = self._nodes, changes
        if self._by_node:
            self._by_node.publish_draw()
            nodes.new = []
        if self._model.record(self._now):
            self._note_draw()
        if nodes.new:
            duty.update({name: each.duty for name in nodes.new if name in (each := nodes.class_of[name]).running})
            nodes.new = []
        if not nodes.to_start and not nodes.to_stop:
            return Decision((), (), duty, self._reason, {}, *limits)
        stop, start, nodes.to_stop, nodes.to_start = nodes.to_stop, nodes.to_start, [], []
        reasons = {name: nodes.reasons[name] for name in (*stop, *start)}
        return Decision(stop, start, duty, self._reason, reasons, *limits)


def _headroom_w(rule: Rule) -> float:
    return rule.budget_w - rule.zone.zero_duty_w


def _limit_rules(site: Site, topology: Topology) -> list[LimitRule]:
    settings = site.settings
    rules: list[LimitRule] = []
    twins: list[LimitRule] = []
    for limit in site.limits:
        zone, span_s = topology.zone_of(limit), limit.window_minutes * 60
        if span_s <= settings.sample_seconds:
            rules.append(Breaker(zone, limit, settings))
        elif limit.rolling:
            rules.append(RollingWindow(zone, limit, settings))
        else:
            rules.append(AlignedWindow(zone, limit, settings, settings.zone))
            # Where the time zone is off UTC by part of a window, a meter may keep either clock. Both are held.
            if span_s <= HOUR and window_around(2e9, span_s, settings.zone) != window_around(2e9, span_s, UTC):
                twins.append(AlignedWindow(zone, limit, settings, UTC))
    return rules + twins
