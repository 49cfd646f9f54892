"""Turns the agents' reports on their hardware into observations, and the controller's power limits into orders."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from statistics import fmean

from wattherd.control.messages import Alarm, Hardware, LimitRange, NodeStatus, Observation, Progress, Status
from wattherd.control.power_limits import DeviceSpec, device_of, typical_curve
from wattherd.site import Site
from wattherd.site.nodes import NodeGroup
from wattherd_scheduler.protocol.hardware import HardwareReport, SetLimits

FIRST_REPORT_SECONDS = 3.0
"""A running node that has sent no report for so long has nothing to limit, or an agent that cannot."""
SETTLE_SECONDS = 1.5
SETTLED_SHARE = 0.05
"""A report's watts are a mean that reaches so many seconds back. They are not used while that holds a change of the
node's limit, duty or load by more than this share, since the controller would take them for the new state's."""


class HardwareFeed:
    """Tells one controller each report once, and each node's hardware whenever that changes."""

    def __init__(self) -> None:
        self._told: dict[str, Hardware] = {}
        self._taken: Mapping[str, HardwareReport] = {}
        self._silent_since: dict[str, float] = {}
        self._steady: dict[str, tuple[float, tuple[float, ...]]] = {}
        """For each node that reports, since when it has kept near these values of limit, duty and load."""

    def note_state(self, status: Status, busy: Mapping[str, float], now: float) -> None:
        """Take how the nodes stand after a decision."""
        for node in (node for node in status.nodes if node.name in self._taken) if self._taken else ():
            state = node.gpu_limit or node.cpu_limit or 0.0, node.duty, busy.get(node.name, 0.0)
            _, before = self._steady.get(node.name, (now, ()))
            if not before or not all(map(functools.partial(math.isclose, rel_tol=SETTLED_SHARE), state, before)):
                self._steady[node.name] = now, state

    def add_to(
        self, seen: Observation, running: Collection[str], reports: Mapping[str, HardwareReport], now: float
    ) -> Observation:
        """Return the observation with what is new in the reports. `now` is in real seconds."""
        taken, self._taken = self._taken, {name: report for name, report in reports.items() if name in running}
        fresh = {name: report for name, report in self._taken.items() if report is not taken.get(name)}
        self._silent_since = {name: self._silent_since.get(name, now) for name in running if name not in reports}
        found = {name: Hardware() for name, since in self._silent_since.items() if now - since > FIRST_REPORT_SECONDS}
        found |= {name: hardware_of(report) for name, report in fresh.items()}
        changed = {name: hardware for name, hardware in found.items() if hardware != self._told.get(name)}
        self._told |= changed
        unsettled = {name for name, (since, _) in self._steady.items() if now - since < SETTLE_SECONDS}
        settled = [(name, report) for name, report in fresh.items() if name not in unsettled]
        return seen._replace(
            hardware=changed,
            gpu_watts={name: watts for name, report in settled if (watts := _card_watts(report)) is not None},
            cpu_watts={name: report.cpu_watts for name, report in settled if report.cpu_watts is not None},
            progress={name: Progress(*report.progress) for name, report in self._taken.items() if report.progress},
        )


def hardware_of(report: HardwareReport) -> Hardware:
    """Return what the controller can count on. A device that can be read and not limited has a range of one value."""
    gpu, cpu = report.gpu_range, report.cpu_range
    if not gpu and _card_watts(report) is not None and (most := max(card.limit_watts or 0 for card in report.cards)):
        gpu = most, most
    if not cpu and report.cpu_watts is not None and report.cpu_limit_watts:
        cpu = report.cpu_limit_watts, report.cpu_limit_watts
    return Hardware(
        LimitRange(*gpu, len(report.cards)) if gpu and report.cards else None,
        LimitRange(*cpu) if cpu and not report.cards else None,
    )


def _card_watts(report: HardwareReport) -> float | None:
    watts = [card.watts for card in report.cards if card.watts is not None]
    return fmean(watts) if watts and len(watts) == len(report.cards) else None


def limit_orders(site: Site, status: Status, reports: Mapping[str, HardwareReport]) -> dict[str, SetLimits]:
    """Return the limits of each running node that reports. One that is on its way down keeps those that it has."""
    running = (node for node in status.nodes if node.state == "running" and node.name in reports) if reports else ()
    return {node.name: _limits(site.nodes[node.name].group, node, reports[node.name]) for node in running}


def _limits(group: NodeGroup, node: NodeStatus, report: HardwareReport) -> SetLimits:
    device = device_of(group, hardware_of(report)) if report.gpu_range or report.cpu_range else None
    if not device:
        return SetLimits()
    lowest, highest, _ = device.limits
    ordered = node.gpu_limit if device.kind == "gpu" else node.cpu_limit
    watts = highest if ordered is None or ordered >= highest else max(lowest, math.floor(ordered))
    safe_speed = _speed_at_lowest(device)
    speed = round(node.pace / node.duty, 2) if node.pace and node.duty else 1.0 if watts == highest else safe_speed
    if device.kind == "gpu":
        return SetLimits(gpu=watts, safe_gpu=lowest, speed=speed, safe_speed=safe_speed)
    return SetLimits(cpu=watts, safe_cpu=lowest, speed=speed, safe_speed=safe_speed)


@functools.lru_cache(maxsize=256)
def _speed_at_lowest(device: DeviceSpec) -> float:
    return max(0.01, round(float(typical_curve(device)[1][0]), 2))


def hardware_alarms(reports: Mapping[str, HardwareReport]) -> Iterator[Alarm]:
    for name, report in reports.items():
        if report.alarms:
            yield Alarm(f"hardware:{name}", f"On {name}, {'; '.join(report.alarms)}.")
