"""Which nodes should be on, if every rule's sustained budget held."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from wattherd.control.demand import NodeDemand, PendingDemand
from wattherd.control.node_states import NodeStates
from wattherd.control.nodes import NodeClass
from wattherd.control.rules import Rule

GANG_WAKE_DUTY = 0.5
"""A job that spans nodes has them woken if it could run at this duty. At full duty it might wait for ever."""
INCUMBENT_BONUS = 0.05
"""A class whose nodes are all on counts as this much more efficient, so that near equals do not change places."""
RulesByClass = Mapping[NodeClass, Sequence[Rule]]


class Target(NamedTuple):
    """Says how many nodes of one class should be on."""

    node_class: NodeClass
    fit: float
    """How many nodes there is power for, as far as there is a use for them."""
    room: float
    """How many there would be power for if the more efficient classes had all they could use. It may be negative."""
    wake: list[str]
    """The stopped nodes that there is both work and power for."""
    tightest: Rule | None
    is_short: bool
    """There is work for more nodes than there is power for."""


class Allocation:
    """Fills the budgets with the classes that do most work for a watt. Each plan makes a new one."""

    def __init__(self, nodes: NodeStates, demand: NodeDemand, rules_of: RulesByClass, max_nodes: int) -> None:
        self._nodes, self._demand, self._rules_of = nodes, demand, rules_of
        self._left_w = {rule: rule.sustained_w - rule.zone.min_w for rules in rules_of.values() for rule in rules}
        self._unwanted_w = dict(self._left_w)
        """What would be left if each class so far took all that it has work for."""
        self._places = max_nodes - sum(each.kept for each in nodes.classes)
        self._raised: list[tuple[NodeClass, float, float]] = []
        """The classes so far that take power limits, each with its nodes and the swing that one has been given."""
        self._pending = PendingDemand(demand, nodes)
        coming = [name for each in nodes.classes for name in each.booting] if demand.engine else []
        self._claimed = {
            name for name in (*coming, *demand.idle_since) if name in demand.reserved or self._pending.claim(name)
        }

    def targets(self, now: float) -> list[Target]:
        """Return each class's target, the most efficient class first."""
        return [self._fill(each, now) for each in sorted(self._nodes.classes, key=_rank, reverse=True)]

    def _fill(self, node_class: NodeClass, now: float) -> Target:
        demand, rules, full_w = self._demand, self._rules_of[node_class], node_class.thrifty_w
        self._raise_limits(node_class.efficiency)
        tightest = min(rules, key=self._left_w.__getitem__, default=None)
        kept_w = node_class.kept * node_class.thrifty_swing_w
        room = unwanted = math.inf
        if tightest:
            room = max(0.0, (self._left_w[tightest] - kept_w) / full_w)
            unwanted = (self._unwanted_w[tightest] - kept_w) / full_w
        idle = len((demand.idle_since.keys() & node_class.running) - self._claimed) if demand.idle_since else 0
        needed = max(0, node_class.on - node_class.kept - idle)
        candidates = self._candidates(node_class, now)
        wake, is_full = self._choose(candidates, min(room, self._places) - needed)
        is_short = room < needed or (is_full and bool(self._pending) and room < self._places)
        taken = min(room, needed + len(wake))
        self._places -= min(math.ceil(taken), max(0, self._places))
        for rule in rules:
            self._left_w[rule] -= kept_w + taken * full_w
            self._unwanted_w[rule] -= kept_w + (needed + len(candidates) if is_short else taken) * full_w
        if node_class.curve:
            self._raised.append((node_class, node_class.kept + taken, node_class.thrifty_swing_w))
        fit = min(room, needed + len(wake) + (0 if is_short else idle))
        return Target(node_class, node_class.kept + fit, node_class.kept + unwanted, wake, tightest, is_short)

    def _raise_limits(self, price: float) -> None:
        """Give the classes so far the watts that do more work as higher limits than the next class would do."""
        for n, (each, count, given_w) in enumerate(self._raised):
            swing_w = max(given_w, each.swing_at_w(price))
            self._raised[n] = (each, count, swing_w)
            for rule in self._rules_of[each]:
                self._left_w[rule] -= count * (swing_w - given_w)
                self._unwanted_w[rule] -= count * (swing_w - given_w)

    def _candidates(self, node_class: NodeClass, now: float) -> Sequence[str]:
        """Return the nodes that could be woken, with those that must be on first."""
        demand = self._demand
        names = self._nodes.startable(node_class, now) if node_class.stopped else []
        if demand.holds or demand.reserved:
            allowed = (name for name in names if demand.holds.get(name) != "off")
            return sorted(allowed, key=demand.must_be_on, reverse=True)
        return names

    def _choose(self, candidates: Sequence[str], room: float) -> tuple[list[str], bool]:
        """Return the candidates to wake, and whether the room ran out before all were considered."""
        demand = self._demand
        if demand.engine is None:
            forced = sum(1 for _ in takewhile(demand.must_be_on, candidates))
            wanted = max(forced, math.ceil(room))
            return list(candidates[:wanted]), wanted < len(candidates)
        wake: list[str] = []
        for name in candidates:
            must = demand.must_be_on(name)
            if not must and (len(wake) >= room or not self._pending):
                return wake, True
            if name in demand.reserved or self._pending.claim(name) or must:
                wake.append(name)
        return wake, False


def _rank(node_class: NodeClass) -> float:
    """Return a class's work for a watt. Half of the watts are the stated ones, since an idle class is not learnt."""
    watts = (node_class.full_w + node_class.spec.full_watts - node_class.off_w) / 2
    efficiency = node_class.efficiency if node_class.curve else node_class.speed / watts
    return efficiency * (1 + INCUMBENT_BONUS * node_class.on / len(node_class.names))


def reserve_gangs(nodes: NodeStates, demand: NodeDemand, rules_of: RulesByClass, places: int, now: float) -> set[str]:
    """Return the nodes, on or off, for the waiting jobs that span nodes and fit. Each job gets all or none."""
    wants = [want for want in demand.engine.wants if want.width > 1] if demand.engine else []
    if not wants:
        return set()
    classes = sorted(nodes.classes, key=lambda each: -each.efficiency)
    spare = [name for each in classes for name in (*each.running, *each.booting)]
    spare = [name for name in spare if name in demand.idle_since or name in nodes.class_of[name].booting]
    left_w = {rule: rule.sustained_w - rule.banked_w - rule.zone.min_w for rules in rules_of.values() for rule in rules}
    busy = Counter({each: each.on for each in classes}) - Counter(nodes.class_of[name] for name in spare)
    for each, count in busy.items():
        for rule in rules_of[each]:
            left_w[rule] -= count * each.thrifty_w - min(count, each.kept) * each.idle_w
    places -= busy.total()
    spare += [name for each in classes for name in nodes.startable(each, now)]
    reserved: set[str] = set()
    for want in wants:
        usable = frozenset(want.nodes) - reserved
        free = [name for name in spare if name in usable and demand.holds.get(name) != "off"]
        jobs = min(max(1, want.cores // (max(1, want.task_cores) * want.width)), len(free) // want.width)
        for first in range(0, jobs * want.width, want.width):
            names = free[first : first + want.width]
            if want.width > places or not _charge(left_w, [nodes.class_of[name] for name in names], rules_of):
                break
            reserved.update(names)
            places -= want.width
    return reserved


def _charge(left_w: dict[Rule, float], classes: Sequence[NodeClass], rules_of: RulesByClass) -> bool:
    """Take one node of each of `classes` from the budgets if all of them fit, and say whether they did."""
    least_w, full_w = dict.fromkeys(left_w, 0.0), dict.fromkeys(left_w, 0.0)
    for each in classes:
        for rule in rules_of[each]:
            least_w[rule] += each.idle_w + GANG_WAKE_DUTY * each.thrifty_swing_w
            full_w[rule] += each.thrifty_w
    if any(watts and watts > left_w[rule] for rule, watts in least_w.items()):
        return False
    for rule, watts in full_w.items():
        left_w[rule] -= watts
    return True
