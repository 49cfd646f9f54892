"""Shares out each rule's budget as duty, first to the nodes that do most work for it."""

import math
from collections.abc import Iterable, Sequence

from wattherd.control.nodes import NodeClass
from wattherd.control.rules import Rule

STEPS = 1000
MIN_FALLBACK = 0.05
TRICKLE = 0.05
"""Every node gets this much duty before any gets more, so that no job stands still while others run."""
ALIKE = 0.9
"""Classes whose work for a watt is this close have one duty."""


class DutyAllocator:
    """Sets duty = (budget − the draw at duty 0 − what better grades take) / the grade's swing, grade by grade."""

    def __init__(self) -> None:
        self.tightest: Rule | None = None
        """The rule that holds duty down, if one does."""
        self._grades: list[list[tuple[NodeClass, list[int]]]] = []
        """The classes that have one duty, the best first, each with the numbers of the rules that it is under."""

    def rank(self, classes: Sequence[NodeClass], rules: Sequence[Rule], gangs: Iterable[set[NodeClass]] = ()) -> None:
        """Sort the classes into grades. Those that one job spans, as `gangs` tell, rank with the best of them."""
        under: dict[NodeClass, list[int]] = {each: [] for each in classes}
        for n, rule in enumerate(rules):
            for each in rule.zone.classes:
                under[each].append(n)
        leader: dict[NodeClass, NodeClass] = {}
        best: dict[tuple[int, ...], NodeClass] = {}
        ranked = sorted(classes, key=lambda each: -each.duty_efficiency)
        for each in ranked:
            key = tuple(under[each])
            if key not in best or each.duty_efficiency < ALIKE * best[key].duty_efficiency:
                best[key] = each
            leader[each] = best[key]
        for gang in gangs:
            if len(joined := {leader[each] for each in gang}) > 1:
                first = max(joined, key=lambda each: each.duty_efficiency)
                leader = {each: first if old in joined else old for each, old in leader.items()}
        grades: dict[NodeClass, list[tuple[NodeClass, list[int]]]] = {}
        for each in ranked:
            grades.setdefault(leader[each], []).append((each, under[each]))
        self._grades = list(grades.values())

    def share(self, rules: Sequence[Rule]) -> dict[str, float]:
        """Set each class's duty, and return it for the nodes whose duty that changes."""
        duties = self._grant([0.0] * len(self._grades), 1.0, rules)
        if min(duties) < TRICKLE < max(duties):
            duties = self._grant(self._grant([0.0] * len(self._grades), TRICKLE, rules), 1.0, rules)
        changes: dict[str, float] = {}
        for grade, exact in zip(self._grades, duties, strict=True):
            duty = math.floor(exact * STEPS + 1e-9) / STEPS
            for each, _ in grade:
                if duty != each.duty:
                    each.duty = duty
                    changes.update(dict.fromkeys(each.running, duty))
        return changes

    def _grant(self, before: Sequence[float], most: float, rules: Sequence[Rule]) -> list[float]:
        """Raise each grade in turn from its duty `before` to `most`, as far as the rules have watts left."""
        left_w = [rule.budget_w - rule.zone.zero_duty_w for rule in rules]
        swings_w = []
        for grade, duty in zip(self._grades, before, strict=True):
            swing_w: dict[int, float] = {}
            for each, under in grade:
                if each.planned:
                    for n in under:
                        swing_w[n] = swing_w.get(n, 0.0) + each.planned * each.swing_w
                        left_w[n] -= each.planned * each.swing_w * duty
            swings_w.append(swing_w)
        self.tightest = None
        duties = []
        for grade, swing_w, duty in zip(self._grades, swings_w, before, strict=True):
            more = most - duty
            for n, watts in swing_w.items():
                if left_w[n] < watts * more:
                    more = left_w[n] / watts if left_w[n] > 0 else 0.0
                    self.tightest = self.tightest or rules[n]
            if not swing_w and grade[0][0].running and any(left_w[n] < 0 for n in grade[0][1]):
                more = 0.0
            for n, watts in swing_w.items():
                left_w[n] -= watts * more
            duties.append(duty + more)
        return duties


def price_of_duty(classes: Sequence[NodeClass], budget_w: float) -> float:
    """Return the work that one more watt of duty or of a power limit would do, within a budget."""
    price = 0.0
    budget_w -= _idle_w(classes)
    steps = [(efficiency, watts * each.on) for each in classes if each.on for efficiency, watts in each.steps()]
    for efficiency, watts in sorted(steps, key=lambda step: -step[0]):
        price = efficiency
        budget_w -= watts
        if budget_w < 0:
            break
    return price


def fallback_duty(rooms: Sequence[tuple[float, Sequence[NodeClass]]]) -> float:
    """Return the one duty at which each list of classes stays within its watts. It is never zero, so jobs still end."""
    duty = 1.0
    for room_w, classes in rooms:
        left_w, swing_w = room_w - _idle_w(classes), sum(each.swing_w * each.on for each in classes)
        if left_w < swing_w * duty:
            duty = left_w / swing_w if swing_w else 0.0
    return max(MIN_FALLBACK, math.floor(duty * 100) / 100)


def _idle_w(classes: Sequence[NodeClass]) -> float:
    return sum(each.off_w * len(each.names) + each.idle_w * each.on for each in classes)
