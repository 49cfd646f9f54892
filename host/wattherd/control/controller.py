"""The controller's one turn: read the meters, let each rule make its budget, then stop, start and set duty."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any

from wattherd.control import remembering, reporting
from wattherd.control.aligned import Aligned
from wattherd.control.bands import Bands
from wattherd.control.breaker import Breaker
from wattherd.control.calendar import HOUR, window_around
from wattherd.control.duty import Duties
from wattherd.control.fleet import Fleet
from wattherd.control.kinds import kinds_of
from wattherd.control.limit import LimitRule
from wattherd.control.messages import (
    Decision,
    Grounds,
    MeterFinding,
    MeterTiming,
    Observation,
    Orders,
    PastLoad,
    Status,
)
from wattherd.control.profile import LoadProfile
from wattherd.control.rolling import Rolling
from wattherd.control.rule import CapRule, Rule, literal
from wattherd.control.shedding import shed
from wattherd.control.switching import Switching
from wattherd.control.wiring import Wiring
from wattherd.control.work import Work
from wattherd.site import Site

PAUSED = Grounds("control is paused, so every state and duty stays as it is")
FREE = Grounds("no rule holds the nodes back")
UNREAD = Grounds("there is no good meter reading, so nothing starts")


class Controller:
    """Call `decide` with each batch of readings, and at least once a sample even with none.

    `memory` is what an earlier controller's `memory()` gave. The site may have changed since.
    """

    def __init__(self, site: Site, memory: Mapping[str, Any] | None = None) -> None:
        settings = site.settings
        self._fleet = Fleet(kinds_of(site))
        self._wiring = Wiring(site, self._fleet.kinds)
        self._limits = _limit_rules(site, self._wiring)
        self._zones = list(self._wiring.zones.values())
        self._bands = Bands(self._wiring.office, site.bands) if site.bands else None
        self._work = Work(self._fleet, always_full=settings.office_max_watts is not None)
        idle_seconds = settings.idle_minutes * 60
        self._switching = Switching(self._fleet, self._work, self._bands, idle_seconds, settings.sample_seconds)
        self._duties = Duties()
        self._rules: list[Rule] = list(self._limits)
        self._orders = Orders()
        self._now, self._since = 0.0, math.inf
        self._grounds = UNREAD
        self._profile = LoadProfile()
        if memory is not None:
            remembering.recall(memory, self._fleet, self._wiring, self._limits)
        self._refresh(0.0)
        self._duties.arrange(self._fleet.kinds, self._rules)

    def decide(self, observation: Observation) -> Decision:
        now, fleet = observation.time, self._fleet
        may_start = self._read(observation.watts, now)
        self._hear(observation)
        if observation.orders.paused:
            self._make_budgets(now)
            self._grounds = PAUSED
            return self._orders_given({})
        if now >= fleet.next_deadline:
            self._chase_wakes(now, may_start)
        planning = self._switching.due(now)
        if planning or fleet.changed:
            self._refresh(now)
        self._make_budgets(now)
        self._shed(now)
        if planning:
            self._duties.arrange(fleet.kinds, self._rules, self._work.gangs())
            self._switching.plan(now, self._rules, may_start and not any(g.unproven for g in self._wiring.gauges))
            if fleet.changed:
                self._refresh(now)
        duty = self._duties.share(self._rules)
        self._grounds = self._find_grounds()
        return self._orders_given(duty)

    def status(self) -> Status:
        """How things stand after the last decision."""
        view = reporting.View(self._fleet, self._work, self._wiring, self._limits, self._rules, self._bands)
        return view.status(self._now, self._since, str(self._grounds))

    def memory(self) -> dict[str, Any]:
        """What a restart must not forget, as JSON: the windows' use, the start budgets and all that was learnt."""
        return remembering.memory(self._fleet, self._wiring, self._limits)

    def meter_findings(self) -> tuple[MeterFinding, ...]:
        """Return what is known of each meter's timing. It needs no decision, so saved state can be asked too."""
        return tuple(MeterFinding(gauge.name, MeterTiming(), "assumed") for gauge in self._wiring.gauges)

    def load_profile(self) -> LoadProfile:
        """Return the building's load profile, which the controller goes on recording."""
        return self._profile

    def backfill(self, past: Sequence[PastLoad]) -> None:
        """Take in what happened before this controller looked, oldest first.

        It fills the gaps in the load profile, and the part of each open window that was not measured.
        """
        profile = LoadProfile()
        for span in past:
            profile.record(span.start + span.seconds, span.seconds, span.office_watts)
        self._profile.fill_gaps(profile)

    def _read(self, watts: Mapping[str, float], now: float) -> bool:
        """Take in the readings, and say whether they are enough to start a node on."""
        if now < self._now:
            self._fleet.next_deadline = now
            for gauge in self._wiring.gauges:
                gauge.at = -math.inf
        self._now, self._since = now, min(self._since, now)
        for gauge in self._wiring.gauges:
            if (value := watts.get(gauge.name)) is not None:
                gauge.take(value, now)
        fresh, blind = False, False
        for zone in self._zones:
            zone.read(now)
            if zone.sources:
                fresh, blind = fresh or zone.fresh, blind or zone.blind
        return fresh and not blind

    def _hear(self, observation: Observation) -> None:
        fleet, work, orders = self._fleet, self._work, observation.orders
        if observation.nodes:
            fleet.hear(observation.nodes)
        if observation.demand is not work.demand and observation.demand != work.demand:
            work.demand = observation.demand
            self._switching.hurry = fleet.changed = True
        if orders is not self._orders and orders != self._orders:
            self._orders, work.holds = orders, orders.holds
            self._switching.hurry = fleet.changed = True
            for rule in self._limits:
                rule.limit = max(rule.spec.watts, orders.free_peak_watts if rule.spec.follow_bill else 0.0)
        if fleet.changed:
            self._refresh(observation.time)

    def _chase_wakes(self, now: float, may_start: bool) -> None:
        if self._fleet.chase_wakes(now, may_start and all(rule.watts >= rule.zone.floor for rule in self._rules)):
            for gauge in self._wiring.gauges:
                gauge.excuse()

    def _refresh(self, now: float) -> None:
        self._work.refresh(now)
        for zone in self._zones:
            zone.tally(now)
        self._fleet.changed = False

    def _make_budgets(self, now: float) -> None:
        for rule in self._limits:
            rule.update(now)
        if self._orders.caps or len(self._rules) > len(self._limits):
            lowest = sorted(self._orders.caps)[:1]
            self._rules = [*self._limits, *(CapRule(self._wiring.building, cap) for cap in lowest)]
        if self._bands:
            self._bands.update(now, sum(kind.on for kind in self._fleet.kinds))

    def _shed(self, now: float) -> None:
        fleet, bands = self._fleet, self._bands
        if bands and (excess := sum(kind.on for kind in fleet.kinds) - bands.nodes) > 0:
            shed(fleet, self._work, fleet.kinds, excess, lambda _: 1.0, bands.reason(), now)
            self._refresh(now)
            self._make_budgets(now)
        for n in range(len(self._rules)):
            rule = self._rules[n]
            if rule.excess > 0 and rule.zone.settled > rule.zone.rest:
                shed(fleet, self._work, rule.zone.kinds, rule.excess, rule.saving, str(rule.grounds()), now)
                if fleet.changed:
                    self._switching.note_shed(now)
                    self._refresh(now)
                    self._make_budgets(now)

    def _find_grounds(self) -> Grounds:
        rule = self._duties.tightest
        if rule is None and self._bands and sum(kind.on for kind in self._fleet.kinds) >= self._bands.nodes:
            return Grounds(literal(self._bands.reason()))
        rule = rule or min(self._rules, key=_headroom, default=None)
        if rule and rule.watts < math.inf:
            return rule.grounds()
        if self._bands:
            return Grounds(literal(self._bands.reason()))
        return UNREAD if self._wiring.building.blind and self._wiring.building.sources else FREE

    def _orders_given(self, duty: dict[str, float]) -> Decision:
        fleet = self._fleet
        if fleet.new:
            duty.update({name: kind.duty for name in fleet.new if name in (kind := fleet.kind_of[name]).running})
            fleet.new = []
        if not fleet.to_start and not fleet.to_stop:
            return Decision((), (), duty, self._grounds, {})
        stop, start, fleet.to_stop, fleet.to_start = fleet.to_stop, fleet.to_start, [], []
        return Decision(stop, start, duty, self._grounds, {name: fleet.reasons[name] for name in (*stop, *start)})


def _headroom(rule: Rule) -> float:
    return rule.watts - rule.zone.floor


def _limit_rules(site: Site, wiring: Wiring) -> list[LimitRule]:
    settings = site.settings
    rules: list[LimitRule] = []
    twins: list[LimitRule] = []
    for limit in site.limits:
        zone, span = wiring.zone_of(limit), limit.window_minutes * 60
        if span <= settings.sample_seconds:
            rules.append(Breaker(zone, limit, settings))
        elif limit.rolling:
            rules.append(Rolling(zone, limit, settings))
        else:
            rules.append(Aligned(zone, limit, settings, settings.zone))
            # Where the zone is off UTC by part of a window, a meter may keep either clock. Both are held.
            if span <= HOUR and window_around(2e9, span, settings.zone) != window_around(2e9, span, UTC):
                twins.append(Aligned(zone, limit, settings, UTC))
    return rules + twins
