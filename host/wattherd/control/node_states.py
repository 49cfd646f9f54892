"""Each node's state, deadlines and start budget. Every order goes through here, so none is out of turn."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wattherd.common.formatting import duration
from wattherd.control.messages import Alarm
from wattherd.control.nodes import NodeClass
from wattherd.series.localtime import DAY, HOUR
from wattherd_scheduler.util.backoff import backoff_delay

WAKE_TRIES = 3
FIRST_RETRY_S, LAST_RETRY_S = HOUR / 2, 6 * HOUR
CONNECT_S = 10.0
"""This is added to every deadline, since reaching a node's agent takes time, however fast the node is."""
WAKE_S, SETTLE_S = 15.0, 3.0
"""A node may begin to boot this long after its wake, and begin to work this long after it is known to be up."""
STOP_ALARM_S = 120.0
RESORT_S = 300.0
"""A node whose wait has run out is found startable at most this much later."""


class NodeStates:
    """Moves nodes between stopped, booting, running and stopping, and collects the orders that this takes."""

    def __init__(self, classes: list[NodeClass]) -> None:
        self.classes = classes
        self.class_of = {name: each for each in classes for name in each.names}
        self.starts: dict[str, list[float]] = defaultdict(list)
        self._class_starts: dict[NodeClass, deque[float]] = defaultdict(deque)
        self._startable: dict[NodeClass, tuple[float, list[str]]] = {}
        """Each list comes with the time at which it was sorted."""
        self.failures: dict[str, int] = {}
        """How many wakes in a row a node has not answered."""
        self.aside_until: dict[str, float] = {}
        self.reasons: dict[str, str] = {}
        self.new: list[str] = []
        """The running nodes that have yet to be given a duty."""
        self.next_deadline = math.inf
        self.changed = True
        self.to_start: list[str] = []
        self.to_stop: list[str] = []

    @property
    def on(self) -> int:
        """Return how many nodes are running or booting."""
        return sum(each.on for each in self.classes)

    def take_news(self, news: Mapping[str, str], now: float) -> bool:
        """Take in which nodes came up or went off, and say whether any was found running without a wake."""
        was_found = False
        for name, state in news.items():
            node_class = self.class_of.get(name)
            if node_class is None:
                continue
            if state == "running" and name not in node_class.running:
                if name not in node_class.booting:
                    self.reasons[name], was_found = "found running", True
                self._leave_state(node_class, name)
                node_class.running[name] = None
                node_class.settle(name, now + SETTLE_S)
                self.failures.pop(name, None)
                self.aside_until.pop(name, None)
                self.new.append(name)
            elif state == "stopped" and (name in node_class.running or name in node_class.stopping):
                if name in node_class.running:
                    self.reasons[name] = "went off without an order"
                self._leave_state(node_class, name)
                node_class.stopped[name] = None
                node_class.settle(name, now)
        return was_found

    def follow_clock(self, step_s: float) -> None:
        """Move the deadlines with a clock that was set, so that no boot is given up for it."""
        self.next_deadline += step_s
        for each in self.classes:
            each.settled_at += step_s
            for times in (each.booting, each.stopping, each.settle_times):
                times.update({name: time + step_s for name, time in times.items()})

    def starts_today(self, name: str, now: float) -> int:
        """Return how often a node was started in the last 24 hours."""
        starts = self.starts.get(name)
        while starts and now - starts[0] > DAY:
            del starts[0]
        return len(starts) if starts else 0

    def wear(self, node_class: NodeClass, now: float) -> float:
        """Return the share of a class's starts for these 24 hours that is used."""
        starts = self._class_starts[node_class]
        while starts and now - starts[0] > DAY:
            starts.popleft()
        return len(starts) / len(node_class.names) / node_class.spec.max_starts_per_day

    def startable(self, node_class: NodeClass, now: float) -> Sequence[str]:
        """Return the stopped nodes that may be started, the least worn first. One that has failed before goes last."""
        if node_class not in self._startable or not 0 <= now - self._startable[node_class][0] < RESORT_S:
            most, aside = node_class.spec.max_starts_per_day, self.aside_until
            wear = {name: self.starts_today(name, now) for name in node_class.stopped if aside.get(name, now) <= now}
            names = sorted((name for name in wear if wear[name] < most), key=wear.__getitem__)
            self._startable[node_class] = (now, sorted(names, key=self.failures.__contains__))
        return self._startable[node_class][1]

    def start(self, name: str, now: float, reason: str) -> None:
        """Order a stopped node to start."""
        node_class = self.class_of[name]
        self._leave_state(node_class, name)
        self._class_starts[node_class].append(now)
        self.starts[name].append(now)
        self._wake(node_class, name, now, reason)

    def stop(self, name: str, now: float, reason: str) -> None:
        """Order a running node to stop."""
        node_class = self.class_of[name]
        del node_class.running[name]
        node_class.stopping[name] = now + node_class.stop_s
        self.reasons[name] = reason
        self.to_stop.append(name)
        self.changed = True

    def retry_wakes(self, now: float, may_wake: bool) -> bool:
        """Wake again the nodes that missed their deadline, or give them up, and say whether any had missed it."""
        self.next_deadline, missed = math.inf, False
        for each in self.classes:
            for name, deadline in list(each.booting.items()):
                deadline = each.booting[name] = min(deadline, now + each.boot_s)
                if now < deadline + CONNECT_S:
                    self.next_deadline = min(self.next_deadline, deadline + CONNECT_S)
                    continue
                missed = True
                failures = self.failures[name] = self.failures.get(name, 0) + 1
                if may_wake and failures < WAKE_TRIES:
                    # The start is counted once, from the wake that may have taken.
                    self.starts[name][-1:] = [now]
                    self._wake(each, name, now, "its wake is sent again, since it has not come up")
                else:
                    self._give_up(each, name, now, failures)
        return missed

    def alarms(self, now: float) -> Iterator[Alarm]:
        """Yield an alarm for each node that does not wake or does not stop."""
        for name, until in self.aside_until.items():
            retry = f"it is tried again in {duration(until - now)}" if until > now else "it is tried again when needed"
            yield Alarm(f"node:{name}", f"{name} does not wake; {retry}. Check its power, cable and Wake-on-LAN.")
        for each in self.classes:
            for name, deadline in each.stopping.items():
                if now > deadline + STOP_ALARM_S:
                    text = f"{name} was told to stop and is still on after {duration(now - deadline)}. Check on it."
                    yield Alarm(f"node:{name}", text)

    def dump_state(self) -> dict[str, Any]:
        """Return the starts, failures, duties and boots under way, as JSON."""
        return {
            "starts": {name: list(starts) for name, starts in self.starts.items() if starts},
            "failures": dict(self.failures),
            "aside_until": dict(self.aside_until),
            "duty": {each.names[0]: each.duty for each in self.classes},
            "booting": {name: deadline for each in self.classes for name, deadline in each.booting.items()},
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave, for the nodes that the site still has."""
        known = {key: {n: v for n, v in by_node.items() if n in self.class_of} for key, by_node in state.items()}
        self.starts.update({name: [float(time) for time in starts] for name, starts in known["starts"].items()})
        for time, name in sorted((time, name) for name, starts in self.starts.items() for time in starts):
            self._class_starts[self.class_of[name]].append(time)
        self.failures = {name: int(failures) for name, failures in known["failures"].items()}
        self.aside_until = {name: float(until) for name, until in known["aside_until"].items()}
        for name, duty in known["duty"].items():
            self.class_of[name].duty = min(1.0, max(0.0, float(duty)))
        for name, deadline in known["booting"].items():
            self._leave_state(self.class_of[name], name)
            self.class_of[name].booting[name] = float(deadline)
            self.reasons[name] = "woken before the controller restarted"
            self.next_deadline = -math.inf

    def _wake(self, node_class: NodeClass, name: str, now: float, reason: str) -> None:
        node_class.booting[name] = now + node_class.boot_s
        node_class.settle(name, now + WAKE_S)
        self.next_deadline = min(self.next_deadline, now + node_class.boot_s + CONNECT_S)
        self.reasons[name] = reason
        self.to_start.append(name)
        self.changed = True

    def _give_up(self, node_class: NodeClass, name: str, now: float, failures: int) -> None:
        self._leave_state(node_class, name)
        node_class.stopped[name] = None
        self.reasons[name] = "did not come up"
        if failures >= WAKE_TRIES:
            self.aside_until[name] = now + backoff_delay(failures - WAKE_TRIES, FIRST_RETRY_S, LAST_RETRY_S)
            self.reasons[name] = f"set aside after {failures} wakes without an answer"

    def _leave_state(self, node_class: NodeClass, name: str) -> None:
        for names in (node_class.running, node_class.stopped, node_class.booting, node_class.stopping):
            names.pop(name, None)
        self._startable.pop(node_class, None)
        self.changed = True
