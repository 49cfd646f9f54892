"""Starts and stops: those that follow the trend and the waiting work, and those that cannot wait.

Switching a node costs a boot and a stop at full power with no work done. So each place in a class (its first node,
its second, and so on) keeps count of the work that was lost by its being as it is. That is its regret. The node is
switched once the regret reaches a share of the cost. A short dip or spike never gets that far, and a lasting change
does so soon.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat, takewhile

from wattherd.common.formatting import duration, power
from wattherd.control.allocation import Allocation, Target, reserve_gangs
from wattherd.control.bands import Bands
from wattherd.control.demand import NodeDemand
from wattherd.control.duty import price_of_duty
from wattherd.control.node_states import NodeStates
from wattherd.control.nodes import NodeClass
from wattherd.control.rules import Rule
from wattherd.series.localtime import HOUR

START_AT, STOP_AT = 0.2, 0.3
"""The regret must reach these shares of a switch's cost. Loads persist, so waiting for all of it loses more."""
WEAR_COST = 2.5
"""A switch costs twice as much once two fifths of the day's starts are used."""
MIN_WASTE, MAX_WASTE = 0.1, 5.0
"""These bound the work that one node too many loses, in nodes."""
BUDGET_ERROR = 0.03
"""A sustained budget is taken as this share uncertain, beside the load's own swing."""
KEEP = 1.15
"""A node whose own job does this many times the work for a watt that others would do with its watts stays on."""
STAGGER_SHARE, STAGGER_LEAST = 0.1, 2
"""At most this share of the nodes starts in one sample, which bounds the inrush and the load on the network."""


class Switching:
    """Plans the starts and stops that are in no hurry."""

    def __init__(
        self, nodes: NodeStates, demand: NodeDemand, bands: Bands | None, idle_s: float, sample_s: float
    ) -> None:
        self._nodes, self._demand, self._bands = nodes, demand, bands
        self._idle_s, self._sample_s = max(idle_s, 2 * sample_s), sample_s
        self._regret = {each: Regret() for each in nodes.classes}
        self._short_at = dict.fromkeys(nodes.classes, -math.inf)
        """When each class last had work that there was no power for."""
        self._granted = dict.fromkeys(nodes.classes, 0)
        """The starts that are decided on and wait for their turn."""
        self._burst = max(STAGGER_LEAST, math.ceil(STAGGER_SHARE * len(nodes.class_of)))
        self._burst_left, self._burst_at = 0, -math.inf
        self._rules_of: dict[NodeClass, list[Rule]] = {}
        self._now = -math.inf
        """The time of the last plan."""
        quickest_s = min(each.spec.boot_seconds + each.spec.stop_seconds for each in nodes.classes)
        self._interval_s = min(60.0, quickest_s / 2) - sample_s / 2
        self.is_urgent = True
        """Something has changed or is under way that should not wait for the next plan."""

    def note_shed(self, now: float) -> None:
        """Take in that nodes were stopped in a hurry, so that none comes back before the room for it has lasted."""
        for each in self._nodes.classes:
            self._short_at[each], self._granted[each] = now, 0

    def is_due(self, now: float) -> bool:
        """Say whether it is time for a plan."""
        return self.is_urgent or not 0 <= now - self._now < self._interval_s

    def plan(self, now: float, rules: Sequence[Rule], may_start: bool) -> None:
        """Count the regrets, and order the starts and stops that are ripe."""
        nodes, demand = self._nodes, self._demand
        seconds = min(max(0.0, now - self._now), self._interval_s + 2 * self._sample_s)
        self._now, self.is_urgent = now, False
        if not 0 <= now - self._burst_at < 0.75 * self._sample_s:
            self._burst_left, self._burst_at = self._burst, now
        self._rules_of = {each: [] for each in nodes.classes}
        rules_of = self._rules_of
        for rule in rules:
            for each in rule.zone.classes:
                rules_of[each].append(rule)
        max_nodes = self._bands.nodes if self._bands else len(nodes.class_of)
        demand.reserved, demand.surplus = reserve_gangs(nodes, demand, rules_of, max_nodes, now), []
        self._stop_unwanted()
        allocation = Allocation(nodes, demand, rules_of, max_nodes)
        price = price_of_duty(nodes.classes, min((rule.sustained_w for rule in rules), default=math.inf))
        for target in allocation.targets(now):
            cost_s = self._cost_s(target.node_class)
            self._count_regret(target, price, seconds, cost_s)
            self._stop_wasteful(target, price, STOP_AT * cost_s)
            self._start_wanted(target, START_AT * cost_s, may_start)

    def _cost_s(self, node_class: NodeClass) -> float:
        """Return the work that one start and stop loses: (boot + stop + sample) × (1 + (WEAR_COST × wear)³).

        Wear is the share of the day's starts that is used.
        """
        spec, wear = node_class.spec, self._nodes.wear(node_class, self._now)
        return (spec.boot_seconds + spec.stop_seconds + self._sample_s) * (1 + (WEAR_COST * wear) ** 3)

    def _count_regret(self, target: Target, price: float, seconds: float, cost_s: float) -> None:
        """Count the time since the last plan. A node too many wastes price of duty / its efficiency − 1 nodes' work."""
        node_class, rule, count = target.node_class, target.tightest, len(target.node_class.names)
        waste = min(MAX_WASTE, max(MIN_WASTE, price / node_class.efficiency - 1))
        room, blur = count + 1.0, 0.0
        if rule and rule.sustained_w < math.inf:
            room = target.room
            blur = (rule.zone.forecast.swing_w + BUDGET_ERROR * abs(rule.sustained_w)) / node_class.thrifty_w
        # A cap on what builds up lets the wish to start fade soon after the room has gone.
        most_s = 1.5 * START_AT * cost_s
        # Where power limits can take up the watts, a node too few loses only what it would do better with them.
        has_limits = any(each.curve and each.on for each in self._nodes.classes)
        shortfall = max(MIN_WASTE, 1 - price / node_class.efficiency) if has_limits else 1.0
        on = node_class.on
        self._regret[node_class].add(on, count - on, room, blur, seconds * shortfall, seconds * waste, most_s)

    def _stop_unwanted(self) -> None:
        """Stop the nodes that are held off, and those that have had no work for long enough."""
        demand, class_of = self._demand, self._nodes.class_of
        for name, hold in demand.holds.items():
            node_class = class_of.get(name)
            if hold == "off" and node_class and name in node_class.running and not demand.why_kept(name):
                if demand.needs_notice(name):
                    demand.surplus.append(name)
                else:
                    self._stop(node_class, [name], "held off")
        for name, since in demand.idle_since.items():
            if self._now - since >= self._idle_s and name in class_of[name].running and demand.is_spare(name):
                self._stop(class_of[name], [name], f"no work for {duration(self._now - since)}")

    def _stop_wasteful(self, target: Target, price: float, cost_s: float) -> None:
        """Stop or drain the nodes whose idle watts would do more work as other nodes' duty."""
        node_class, rule, demand = target.node_class, target.tightest, self._demand
        regrets_s = self._regret[node_class].down_s
        if not regrets_s or rule is None or target.fit >= node_class.on:
            return
        if regrets_s[0] < cost_s and not demand.idle_since:
            return
        names: list[str] = []
        spare = [name for name in demand.stoppable(node_class, self._now) if demand.is_spare(name)]
        spare = [
            name for name in spare if name in demand.idle_since or demand.efficiency.get(name, 0.0) <= KEEP * price
        ]
        spare.sort(key=lambda name: (demand.tier(name), demand.ends_in_s(name)))
        for n, name in enumerate(spare[: len(regrets_s)]):
            loss_s = demand.vacate_cost_s(name)
            drains = loss_s >= 0 and node_class.duty > 0 and demand.ends_in_s(name) < math.inf
            needed_s = 0.0 if loss_s < 0 else cost_s + (0.0 if drains else loss_s)
            if node_class.on - n <= target.fit or regrets_s[n] < needed_s:
                break
            (demand.surplus if drains or demand.needs_notice(name) else names).append(name)
        if names:
            room = power(max(0.0, rule.sustained_w))
            self._stop(node_class, names, f"{rule.title} leaves about {room}, which fewer nodes use better")

    def _start_wanted(self, target: Target, cost_s: float, may_start: bool) -> None:
        """Start the nodes that must be on, those whose regret is ripe, and those that only lacked work."""
        node_class, demand = target.node_class, self._demand
        whole = int(min(len(target.wake), target.fit - node_class.on + 1e-9)) if target.wake else 0
        if self._now - self._short_at[node_class] > 2 * cost_s:
            # Power was not what kept these nodes off, so there is nothing to wait and see.
            self._granted[node_class] = whole
        if target.is_short and may_start:
            self._short_at[node_class] = self._now
        self._granted[node_class] = min(self._granted[node_class], max(0, whole))
        if not target.wake:
            return
        forced = sum(1 for _ in takewhile(demand.must_be_on, target.wake))
        ripe = sum(regret_s >= cost_s for regret_s in self._regret[node_class].up_s)
        wanted = min(len(target.wake), max(forced, ripe, self._granted[node_class]))
        if self._bands:
            wanted = min(wanted, max(forced, self._bands.nodes - self._nodes.on))
        if wanted <= 0:
            return
        self.is_urgent = True
        if may_start:
            started = self._start(node_class, target.wake[: min(wanted, self._burst_left)], target.tightest)
            self._burst_left -= started
            self._granted[node_class] = max(0, self._granted[node_class] - started)

    def _start(self, node_class: NodeClass, names: Sequence[str], tightest: Rule | None) -> int:
        """Start as many of the nodes as every rule has room for the boots of, and return how many those were."""
        fits = (rule.may_start(node_class, self._now) for rule in self._rules_of[node_class])
        names = names[: int(max(0, min([len(names), *fits])))]
        if names:
            reason = f"work waits, and {self._describe_room(tightest)}"
            for name in names:
                self._nodes.start(name, self._now, self._demand.why_kept(name) or reason)
            self._sum_zones(node_class)
        return len(names)

    def _stop(self, node_class: NodeClass, names: Sequence[str], reason: str) -> None:
        """Stop as many of the nodes as every rule has room for the stops of."""
        fits = (rule.may_stop(node_class, self._now) for rule in self._rules_of[node_class])
        names = names[: int(max(0, min([len(names), *fits])))]
        for name in names:
            self._nodes.stop(name, self._now, reason)
        if names:
            self._sum_zones(node_class)

    def _sum_zones(self, node_class: NodeClass) -> None:
        for zone in {rule.zone for rule in self._rules_of[node_class]}:
            zone.sum_nodes(self._now)

    def _describe_room(self, rule: Rule | None) -> str:
        if rule and rule.sustained_w < math.inf:
            return f"{rule.title} leaves about {power(rule.sustained_w)}"
        return self._bands.reason() if self._bands else "no rule is in the way"


class Regret:
    """Counts, in seconds of one node's work, the regret of each node more (`up_s`) and each node fewer (`down_s`)."""

    def __init__(self) -> None:
        self.up_s: list[float] = []
        self.down_s: list[float] = []
        self._on = 0

    def add(self, on: int, off: int, fit: float, blur: float, short_s: float, waste_s: float, most_s: float) -> None:
        """Count a span in which `on` nodes were on and `fit` would have fitted, give or take `blur` nodes.

        Each node too few lost `short_s` of work in it. Each node too many lost `waste_s`, since its idle draw was
        taken from the others' duty.
        """
        moved, self._on = on - self._on, on
        if moved > 0:
            self.up_s, self.down_s = self.up_s[moved:], []
        elif moved < 0:
            self.up_s, self.down_s = [], self.down_s[-moved:]
        if self.up_s or fit + blur > on:
            self.up_s = _updated_regrets(self.up_s, fit - on, blur, off, short_s, waste_s, most_s)
        if self.down_s or fit - blur < on:
            self.down_s = _updated_regrets(self.down_s, on - fit, blur, on, waste_s, short_s, math.inf)


def _updated_regrets(
    regrets_s: Sequence[float], places: float, blur: float, count: int, gain_s: float, loss_s: float, most_s: float
) -> list[float]:
    """Return the regrets after the first `places` have gained and the others have lost, up to the first at zero."""
    result = []
    width = 1 + 2 * blur
    for n, regret_s in zip(range(count), chain(regrets_s, repeat(0.0)), strict=False):
        share = 0.5 + (places - n - 0.5) / width
        regret_s += gain_s if share >= 1 else max(0.0, share) * (gain_s + loss_s) - loss_s
        if regret_s <= 0:
            break
        result.append(regret_s if regret_s < most_s else most_s)
    return result


def shed(
    nodes: NodeStates,
    demand: NodeDemand,
    classes: Iterable[NodeClass],
    excess: float,
    saving: Callable[[NodeClass], float],
    reason: str,
    now: float,
) -> None:
    """Stop nodes at once until their savings add up to `excess`, the lowest tier first, and for the least work."""
    queue: list[tuple[int, float, int, str, float]] = []
    for each in classes:
        if len(each.running) > each.kept and (saved := saving(each)) > 0:
            usual = each.efficiency
            for name in demand.stoppable(each, now):
                loss_s = demand.vacate_cost_s(name)
                # A stop is taken to last an hour. It costs the node's work in that hour, and the work that it loses.
                worth = 0.0 if loss_s < 0 else each.speed * (1 + loss_s / HOUR)
                # A node whose job draws little leaves the others more for each watt.
                worth *= demand.efficiency.get(name, usual) / usual
                queue.append((demand.tier(name), worth / saved, len(queue), name, saved))
    savings = {name: saved for *_, name, saved in sorted(queue)}
    for first in list(savings):
        # A job that spans nodes is lost with one of them, so its others go next.
        for name in (first, *demand.gang_of.get(first, ())):
            if excess <= 1e-9:
                return
            if name in savings:
                nodes.stop(name, now, reason)
                excess -= savings.pop(name)
