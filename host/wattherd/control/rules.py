"""What every rule says, what the three kinds of limit share, and the simplest rule: a cap on the nodes' own draw."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from wattherd.control.calendar import Timetable
from wattherd.control.messages import Cap, LimitStatus, PastLoad, PlannedCap, Reason
from wattherd.control.nodes import NodeClass
from wattherd.control.zone import STALE_OFF_S, STALE_SHED_S, Zone
from wattherd.site.limits import Limit
from wattherd.site.settings import Settings

SHORTEST_RUN = 2.0
"""Ahead of a known drop of the budget, no node starts that could not run for this many times its boot and stop."""


def literal(text: str) -> str:
    """Return a person's words in a form that is safe in the template of a `Reason`."""
    return text.replace("{", "{{").replace("}", "}}")


def start_lead_s(node_class: NodeClass) -> float:
    """Return how long before a known drop of the budget a start must fit under the lower budget."""
    return (1 + SHORTEST_RUN) * (node_class.boot_s + node_class.stop_s)


class Rule:
    """Says how many watts the nodes of its zone may draw, and why."""

    def __init__(self, zone: Zone, title: str) -> None:
        self.zone, self.title = zone, title
        self.budget_w = math.inf
        """What they may draw until the next reading. Duty follows this."""
        self.sustained_w = math.inf
        """What they can count on for longer. The number of nodes follows this."""
        self.banked_w = 0.0
        """The part of `sustained_w` that comes from a window's savings, and ends with it."""
        self.excess_w = 0.0
        """The watts that duty cannot give back, so that nodes must stop now."""
        self.stop_lead_s = max((each.stop_s for each in zone.classes), default=0.0) + zone.sample_s
        """Nodes are stopped this long before a known drop of the budget, so that they are off by then."""

    def saving_w(self, node_class: NodeClass) -> float:
        """Return how much of `excess_w` goes when one node is stopped."""
        return node_class.idle_w

    def may_start(self, node_class: NodeClass, now: float) -> float:
        """Return how many nodes of a class could boot now. A boot cannot be throttled."""
        return (self.budget_w - self.zone.zero_duty_w) / node_class.transition_w

    def may_stop(self, node_class: NodeClass, now: float) -> float:
        """Return how many nodes of a class could stop now, at full power, where there is no hurry."""
        return math.inf

    def reason(self) -> Reason:
        """Return why the budget is what it is."""
        return Reason(literal(self.title) + ": at most {} for the nodes", (self.budget_w,), code="cap")

    def shed_reason(self) -> Reason:
        """Return why `excess_w` must be shed."""
        return self.reason()


class CapRule(Rule):
    """Holds the nodes to a cap that is in force."""

    def __init__(self, zone: Zone, cap: Cap) -> None:
        super().__init__(zone, cap.reason)
        self.budget_w = self.sustained_w = max(0.0, cap.watts)
        self.excess_w = zone.steady_zero_duty_w - self.budget_w


class PlannedCapRule(Rule):
    """Prepares for a cap that begins later: starts end first, then nodes stop, and duty falls in the last sample."""

    def __init__(self, zone: Zone, planned: PlannedCap, now: float) -> None:
        super().__init__(zone, f"ahead of {planned.cap.reason}")
        self._cap_w, self._left_s = max(0.0, planned.cap.watts), planned.start - now
        # The regret of the nodes that would only idle under the cap takes about a switch's time to ripen.
        idlers = [each for each in zone.classes if zone.min_w + each.idle_w <= self._cap_w]
        if self._left_s <= self.stop_lead_s + max((each.boot_s + each.stop_s for each in idlers), default=0.0):
            self.sustained_w = self._cap_w
        if self._left_s <= self.stop_lead_s:
            self.excess_w = zone.steady_zero_duty_w - self._cap_w
        if self._left_s < zone.sample_s:
            self.budget_w = self._cap_w

    def may_start(self, node_class: NodeClass, now: float) -> float:
        zone = self.zone
        if self._left_s > start_lead_s(node_class):
            return math.inf
        if self._left_s < node_class.boot_s:
            return (self._cap_w - zone.zero_duty_w) / node_class.transition_w
        busy_w = zone.steady_zero_duty_w + sum(each.swing_w * each.on for each in zone.classes)
        return (self._cap_w - busy_w) / node_class.full_w

    def reason(self) -> Reason:
        return Reason(literal(self.title) + ": at most {} for the nodes", (self._cap_w,), code="cap")


class LimitRule(Rule):
    """Is the base of the rules that hold one of the site's limits."""

    def __init__(self, zone: Zone, spec: Limit, settings: Settings) -> None:
        super().__init__(zone, spec.title)
        self.spec = spec
        self.limit_w = spec.watts
        self.active = True
        self.other_load_w = 0.0
        """The other load that is reckoned with now."""
        self.key = f"{spec.meter}/{spec.window_minutes}/{spec.rolling}"
        """Limits with one key share their saved state."""
        zone.highest_limit_w = max(zone.highest_limit_w, spec.watts)
        self._timetable = Timetable(spec, settings.zone)
        self._sample_s = settings.sample_seconds
        self._listening_since = math.inf
        self._tight = literal(self.title) + " leaves {} for the nodes, with the rest of the load at {}"
        self._roomy = literal(self.title) + " leaves room for every node, with the rest of the load at {}"

    def update(self, now: float) -> None:
        """Work out the budgets. This may be called again for the same moment."""
        raise NotImplementedError

    def status(self, now: float, is_controlled: bool) -> LimitStatus:
        """Return how the limit stands. Where it is not controlled, the forecast has the nodes go on as they are."""
        raise NotImplementedError

    def meter_cost_w(self) -> float:
        """Return about how much mean power the rule holds back because the meters are not prompt."""
        raise NotImplementedError

    def backfill(self, past: Sequence[PastLoad]) -> None:
        """Take in the building's draw before this rule began, if the rule has a use for it."""

    def dump_state(self) -> dict[str, Any]:
        """Return what a restart must not forget, as JSON."""
        raise NotImplementedError

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave."""
        raise NotImplementedError

    def reason(self) -> Reason:
        if self.zone.heard_at == -math.inf:
            return Reason("there is no meter reading yet, so nothing starts and duty is 0", code="no_reading")
        figures = (max(0.0, self.budget_w), self.other_load_w)
        if self.zone.is_stale:
            template = "there is no good meter reading, so nothing starts, and " + self._tight + " at worst"
            return Reason(template, figures, code="no_reading")
        if self.budget_w >= self.zone.max_w:
            return Reason(self._roomy, (self.other_load_w,), code="room")
        return Reason(self._tight, figures, code="limit")

    def _lift(self) -> None:
        self.budget_w = self.sustained_w = math.inf
        self.excess_w = 0.0

    def _hold_without_readings(self, now: float) -> None:
        """Hold the nodes to what fits above the worst load, and stop them as the silence goes on."""
        zone = self.zone
        silence_s = min(zone.stale_s, now - self._listening_since)
        if zone.stale_s >= STALE_OFF_S:
            self.budget_w = 0.0
        self.budget_w = min(self.budget_w, self.limit_w - self.other_load_w)
        if silence_s >= STALE_OFF_S:
            self.excess_w = math.inf
        elif silence_s < STALE_SHED_S and zone.max_other_load_w is None:
            self.excess_w = 0.0

    def _status(
        self, mean_w: float | None, forecast_w: float | None, ends: float | None = None, since: float | None = None
    ) -> LimitStatus:
        minutes, rolling = self.spec.window_minutes, self.spec.rolling
        return LimitStatus(self.title, self.limit_w, minutes, rolling, self.active, mean_w, forecast_w, ends, since)
