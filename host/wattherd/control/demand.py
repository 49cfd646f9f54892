"""What the engine and people want of the nodes, in the terms that switching needs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from wattherd.control.node_states import NodeStates
from wattherd.control.nodes import NodeClass
from wattherd_scheduler.api.engine import Demand

MIN_GANG_DUTY = 0.25
"""A job that spans nodes keeps them until its duty is below this."""
IDLE_TIER = -2


class NodeDemand:
    """Says of each node how busy it is, and whether it must be on or may be stopped."""

    def __init__(self, nodes: NodeStates, always_full: bool) -> None:
        self.engine: Demand | None = None
        """The engine's demand. None stands for work without end."""
        self.holds: Mapping[str, str] = {}
        self.idle_since: dict[str, float] = {}
        self.reserved: set[str] = set()
        """The nodes that are set aside for waiting jobs that span nodes."""
        self.gang_of: dict[str, Sequence[str]] = {}
        """For each node of a running job that spans nodes, all of that job's nodes."""
        self.surplus: list[str] = []
        """The nodes that there is no power for, and that stay on only until their work ends, which is soon."""
        self.efficiency: dict[str, float] = {}
        """The work for each watt of the nodes whose own draw is measured."""
        self.always_full = always_full
        """Duty is budgeted as if every running node were full, since work may reach one between two decisions."""
        self._nodes = nodes

    def refresh(self, now: float) -> None:
        """Bring each class's load, and its count of nodes that must stay on, up to date."""
        engine = self.engine
        for each in self._nodes.classes:
            each.busy = each.planned = len(each.running)
            each.kept = len(each.running) if each.spec.always_on else 0
        for name in {*self.holds, *(engine.pinned if engine else ())}:
            node_class = self._nodes.class_of.get(name)
            if node_class and name in node_class.running and not node_class.spec.always_on and self.why_kept(name):
                node_class.kept += 1
        if engine is None:
            self.idle_since, self.gang_of = {}, {}
        else:
            self._take_load(engine, now)

    def must_be_on(self, name: str) -> bool:
        """Say whether a node is woken without waiting to see that the room for it lasts."""
        return self._nodes.class_of[name].spec.always_on or self.holds.get(name) == "on" or name in self.reserved

    def is_spare(self, name: str) -> bool:
        """Say whether a node may be stopped where no limit demands it."""
        if name in self.reserved or self.why_kept(name):
            return False
        return name not in self.gang_of or self._nodes.class_of[name].duty < MIN_GANG_DUTY

    def gangs(self) -> Iterator[set[NodeClass]]:
        """Yield the classes of each running job that spans nodes."""
        class_of = self._nodes.class_of
        for gang in self.engine.gangs if self.engine else ():
            yield {class_of[name] for name in gang if name in class_of}

    def ends_in_s(self, name: str) -> float:
        """Return the run time that a node's work has left, where that is known to be short."""
        return self.engine.ends_in.get(name, math.inf) if self.engine else math.inf

    def needs_notice(self, name: str) -> bool:
        """Say whether a node's work needs longer than the grace to save, and has the duty to do so."""
        return bool(self.engine and name in self.engine.needs_notice and self._nodes.class_of[name].duty > 0)

    def why_kept(self, name: str) -> str | None:
        """Return why a node may not be stopped, if it may not."""
        if self._nodes.class_of[name].spec.always_on:
            return "always on"
        if self.holds.get(name) == "on":
            return "held on"
        return self.engine.pinned.get(name) if self.engine else None

    def vacate_cost_s(self, name: str) -> float:
        """Return the work that stopping a node would lose. It is below zero for an idle node, which goes first."""
        if name in self.idle_since:
            return -1.0
        return self.engine.vacate_cost.get(name, 0.0) if self.engine else 0.0

    def tier(self, name: str) -> int:
        """Return the tier of a node's work. An idle node is below every tier."""
        if name in self.idle_since:
            return IDLE_TIER
        return self.engine.tiers.get(name, 0) if self.engine else 0

    def stoppable(self, node_class: NodeClass, now: float) -> list[str]:
        """Return the running nodes that may be stopped.

        The lowest tier comes first, then the cheapest to vacate, the least efficient, and the least worn.
        """
        running = node_class.running
        names = [name for name in running if not self.why_kept(name)] if node_class.kept else running

        def order(name: str) -> tuple[float, ...]:
            starts = self._nodes.starts_today(name, now)
            return self.tier(name), self.vacate_cost_s(name), self.efficiency.get(name, 0.0), starts

        return sorted(names, key=order)

    def _take_load(self, engine: Demand, now: float) -> None:
        idle_since = {}
        for each in self._nodes.classes:
            shares = [min(1.0, max(0.0, engine.busy.get(name, 0.0))) for name in each.running]
            idle = [name for name, share in zip(each.running, shares, strict=True) if not share]
            idle_since.update({name: min(now, self.idle_since.get(name, now)) for name in idle})
            each.busy = sum(shares)
            if not self.always_full:
                each.planned = each.busy + (len(idle) if engine.wants else 0)
            if engine.speeds:
                speeds = [speed for name in each.names if 0 < (speed := engine.speeds.get(name, 0.0)) < math.inf]
                each.speed = fmean(speeds) if speeds else each.speed
        self.idle_since = idle_since
        self.gang_of = {name: gang for gang in engine.gangs for name in gang}


class PendingDemand:
    """Holds the waiting one-node work that no node has been found for yet. One plan uses it up."""

    def __init__(self, demand: NodeDemand, nodes: NodeStates) -> None:
        self._is_endless = demand.engine is None
        wants = [want for want in demand.engine.wants if want.width == 1] if demand.engine else []
        self._tasks = [math.ceil(want.cores / max(1, want.task_cores)) for want in wants]
        self._wants = [(frozenset(want.nodes), max(1, want.task_cores)) for want in wants]
        self._nodes = nodes

    def __bool__(self) -> bool:
        return self._is_endless or any(self._tasks)

    def claim(self, name: str) -> bool:
        """Give a node all of the waiting work that it can hold, and say whether there was any."""
        cores = free = self._nodes.class_of[name].spec.cores
        for n, (names, task_cores) in enumerate(self._wants):
            if self._tasks[n] and name in names:
                taken = min(self._tasks[n], free // task_cores)
                self._tasks[n] -= taken
                free -= taken * task_cores
        return free < cores
