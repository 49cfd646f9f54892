"""Measures a node's watts and times, by taking it through off, idle and full while the meter is read.

It works by holds and an ordinary job, so the limits stay in force throughout.
"""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from wattherd.client.http import Client
from wattherd.common.formatting import duration, power, some
from wattherd.control.messages import MeterTiming
from wattherd.errors import UserError
from wattherd.nodes.holds import (
    StatusReply,
    explain_state,
    hold,
    nodes_in,
    poll_status,
    restoring_hold,
    why_not_switching,
)
from wattherd.site import Node, Site

MAX_UNCERTAINTY = 0.15
"""The largest uncertainty that is accepted, as a share of the step from off to full."""


class PowerSample(NamedTuple):
    time: float
    watts: float


class MeterView(NamedTuple):
    """The meters that see a node."""

    meters: tuple[str, ...]
    others: tuple[str, ...]
    """The other nodes that those meters see."""
    only_nodes: bool


class MeasuringPace(NamedTuple):
    """How long each state of the node is waited for and measured."""

    settle_seconds: float
    measure_seconds: float
    lateness_seconds: float


class Measurements(NamedTuple):
    """The readings in each state of the node, with the other nodes' watts taken off."""

    off: Sequence[PowerSample]
    idle: Sequence[PowerSample]
    full: Sequence[PowerSample]
    stopping: Sequence[PowerSample]
    off_again: Sequence[PowerSample]
    boot_seconds: float
    stop_ordered: float
    standby: float | None
    """The node's draw while off, where the meters can tell."""
    lateness_seconds: float = 0.0
    """How long the meters are known to take to show half of a step."""


class NodeFigures(NamedTuple):
    off_watts: float | None
    idle_watts: float
    full_watts: float
    boot_seconds: float
    stop_seconds: float
    doubt_watts: float

    @property
    def keys(self) -> dict[str, float]:
        """Return the figures that go into the site file."""
        return {key: value for key, value in self._asdict().items() if value is not None and key != "doubt_watts"}


def meter_view(node: Node, site: Site) -> MeterView:
    """Return the meters that see this node and the least beside it."""
    everyone = tuple(site.nodes)
    views: dict[tuple[bool, tuple[str, ...]], list[str]] = {}
    for meter in site.meters:
        behind = meter.nodes or (everyone if meter.measures in ("nodes", "building") else ())
        if node.name in behind:
            shared = meter.measures != "nodes"
            views.setdefault((shared, tuple(name for name in behind if name != node.name)), []).append(meter.name)
    if not views:
        cure = 'add a [[meters]] table with measures = "nodes" or "building"; a metering plug will do'
        raise UserError(f"{site.path}: no meter sees {node.name}; {cure}")
    shared, others = min(views, key=lambda view: (view[0], len(view[1])))
    return MeterView(tuple(views[shared, others]), others, not shared)


def measuring_pace(status: StatusReply, view: MeterView, seconds: float) -> MeasuringPace:
    """Return the times that suit the slowest of the view's meters, by what the host has found of their timing.

    A step shows in full only after the meter's delay, its averaging and one refresh.
    """
    findings = [each for each in status.get("meter_findings", ()) if each["name"] in view.meters]
    timings = [MeterTiming(**each["timing"]) for each in findings] or [MeterTiming()]
    # An assumed delay is waited for, but never taken off a measured time.
    known = [MeterTiming(**each["timing"]) for each in findings if each["source"] != "assumed"]
    return MeasuringPace(
        seconds / 2 + max(each.delay_seconds + each.average_seconds + each.refresh_seconds for each in timings),
        max(seconds, MIN_READINGS * max(each.refresh_seconds for each in timings)),
        min(each.delay_seconds + each.average_seconds / 2 for each in known) if len(known) == len(view.meters) else 0,
    )


def compute_figures(measured: Measurements, node: Node) -> NodeFigures:
    """Work out the node's figures. The two spells of being off give the other load's drift, which is taken out."""
    (first, before), (last, after) = _median(measured.off), _median(measured.off_again)

    def step(reading: PowerSample) -> float:
        return reading.watts - before - (after - before) * (reading.time - first) / (last - first)

    idle, full = step(_median(measured.idle)), step(_median(measured.full))
    uncertainty = max(
        abs(after - before) / 2, *map(_uncertainty, (measured.off, measured.idle, measured.full, measured.off_again))
    )
    if idle <= uncertainty or full < idle - uncertainty or uncertainty > MAX_UNCERTAINTY * full:
        seen = f"rose by {power(idle)} when {node.name} was idle and by {power(full)} when it was busy"
        cure = "check that it is the node's meter, and try when the building is quiet"
        raise UserError(f"the meter {seen}, give or take {power(uncertainty)}, which is too unsure to use; {cure}")
    drawing = [reading.time for reading in measured.stopping if step(reading) > idle / 2]
    dark = next((r.time for r in (*measured.stopping, *measured.off_again) if r.time > max(drawing, default=0)), last)
    base = node.group.off_watts if measured.standby is None else max(0.0, measured.standby)
    return NodeFigures(
        None if measured.standby is None else round(base, 1),
        round(base + idle, 1),
        round(base + max(idle, full), 1),
        math.ceil(measured.boot_seconds),
        max(1, math.ceil(dark - measured.lateness_seconds - measured.stop_ordered)),
        round(uncertainty, 1),
    )


def _median(readings: Sequence[PowerSample]) -> PowerSample:
    return PowerSample(statistics.median(r.time for r in readings), statistics.median(r.watts for r in readings))


def _uncertainty(readings: Sequence[PowerSample]) -> float:
    """Return about two standard errors of the median, by a measure that one kettle does not sway."""
    middle = _median(readings).watts
    return 3.7 * statistics.median(abs(r.watts - middle) for r in readings) / math.sqrt(len(readings))


MIN_READINGS = 3
WAIT_SECONDS = 600.0
REMIND_SECONDS = 20.0
LOAD = "sha256sum /dev/zero"


def _is_full(node: dict[str, Any]) -> bool:
    return bool(node["busy"] > 0.99 and node["duty"] > 0.99)


class Calibration:
    def __init__(self, client: Client, node: Node, site: Site, seconds: float, say: Callable[[str], None]) -> None:
        self._client, self._node, self._site, self._say = client, node, site, say
        self._view = meter_view(node, site)
        self._timeout = WAIT_SECONDS + 3 * max(node.group.boot_seconds, node.group.stop_seconds)
        self._standby: list[float | None] = []
        self._pace = measuring_pace(client.get("/api/status"), self._view, seconds)
        self._step_seconds = self._pace.settle_seconds + self._pace.measure_seconds

    @property
    def least_seconds(self) -> float:
        group = self._node.group
        return 4 * self._step_seconds + group.boot_seconds + group.stop_seconds

    def run(self, load: str = LOAD) -> NodeFigures:
        self._check_possible()
        with restoring_hold(self._client, self._node.name):
            self._stop()
            off = self._measure("off", lambda node: node["state"] == "stopped")
            boot_seconds = self._boot()
            idle = self._measure("idle", lambda node: node["state"] == "running" and not node["busy"])
            with self._loaded(load):
                full = self._measure("at full load", _is_full)
            stop_ordered, stopping = self._stop()
            off_again = self._measure("off again", lambda node: node["state"] == "stopped", stopping)
        known = [watts for watts in self._standby if watts is not None]
        standby = statistics.median(known) if known else None
        spells = (off, idle, full, stopping, off_again)
        measured = Measurements(*spells, boot_seconds, stop_ordered, standby, self._pace.lateness_seconds)
        return compute_figures(measured, self._node)

    def _check_possible(self) -> None:
        name, status = self._node.name, self._client.get("/api/status")
        if self._node.group.always_on:
            raise UserError(f"{name} is always_on, and calibration must switch it off; take that out for the while")
        if cause := why_not_switching(status):
            raise UserError(f"{name} cannot be switched, since {cause}; end that first")
        if self._node_status(status)["busy"]:
            raise UserError(f"{name} is running jobs; calibrate it when no work waits for it")

    def _hold(self, state: Literal["on", "off"]) -> None:
        self._say(f"Switching {self._node.name} {state}")
        hold(self._client, self._node.name, state, (2 * self._timeout + 4 * self._step_seconds) / 60)

    def _watch(self, goal: str) -> Iterator[StatusReply]:
        """Yield the status for as long as a step may take, and say now and then what holds the node up."""
        name, began, said = self._node.name, time.monotonic(), 0
        for status in poll_status(self._client, self._timeout):
            yield status
            if (waited := time.monotonic() - began) > (said + 1) * REMIND_SECONDS:
                said += 1
                cause = explain_state(status, self._node_status(status))
                self._say(f"  {name} is not {goal} after {duration(round(waited))} ({cause})")
        raise UserError(f"{name} is not {goal} after {duration(self._timeout)}; see wattherd status")

    def _boot(self) -> float:
        """Wake the node, and return the seconds until it can take work. The wait for room is not counted."""
        woken = self._client.get("/api/status")["time"]
        self._hold("on")
        for status in self._watch("running"):
            if (state := self._node_status(status)["state"]) == "running":
                break
            if state == "stopped":
                woken = status["time"]
        return float(status["time"] - woken)

    def _stop(self) -> tuple[float, list[PowerSample]]:
        """Stop the node, and return the time of the order and the readings since then."""
        ordered, readings = self._client.get("/api/status")["time"], list[PowerSample]()
        self._hold("off")
        for status in self._watch("stopped"):
            if (state := self._node_status(status)["state"]) == "stopped":
                break
            if state == "running":
                ordered = status["time"]
            self._read(status, readings, ordered)
        return ordered, readings

    @contextlib.contextmanager
    def _loaded(self, load: str) -> Iterator[None]:
        name, cores = self._node.name, self._node.group.cores
        script = 'for n in $(seq "$1"); do sh -c "$2" & last=$!; done; wait $last'
        request = {
            "name": f"calibrate {name}",
            "command": ["sh", "-c", script, "load", str(cores), load],
            "cores": cores,
            "nodes": name,
            "time_limit": self._timeout + 2 * self._step_seconds,
        }
        job = self._client.post("/api/jobs", request)["id"]
        self._say(f"Loading {name} with job {job}")
        try:
            for status in self._watch("at full load"):
                self._check_load(job)
                if _is_full(self._node_status(status)):
                    break
            yield
        except UserError:
            self._check_load(job)
            raise
        finally:
            with contextlib.suppress(UserError):
                self._client.post(f"/api/jobs/{job}/cancel")

    def _check_load(self, job: str) -> None:
        view = self._client.get(f"/api/jobs/{job}")
        if view["state"] not in ("waiting", "running"):
            cure = f"it must run until it is ended; see wattherd logs {job}"
            raise UserError(f"the load ended early ({view['why'] or view['state']}); {cure}")

    def _measure(
        self, what: str, steady: Callable[[dict[str, Any]], bool], settling: list[PowerSample] | None = None
    ) -> list[PowerSample]:
        """Wait for the node and the meters to settle, and then return the readings of one state."""
        name, readings, began = self._node.name, list[PowerSample](), None
        self._say(f"Measuring {name} {what}, for {duration(self._step_seconds)}")
        sampling = 5 * MIN_READINGS * self._site.settings.sample_seconds
        for status in poll_status(self._client, 60 + 2 * self._step_seconds + sampling):
            own = self._node_status(status)
            if not steady(own):
                cause = "it took other work" if own["busy"] and what == "idle" else explain_state(status, own)
                cure = "calibrate when no work waits and the limit has room for the node"
                raise UserError(f"{name} did not stay {what} ({cause}); {cure}")
            began = status["time"] if began is None else began
            if settling is not None:
                self._read(status, settling, 0)
            if self._read(status, readings, began + self._pace.settle_seconds) and own["state"] == "stopped":
                self._standby.append(self._standby_watts(status))
            if len(readings) >= MIN_READINGS and status["time"] >= began + self._step_seconds:
                return readings
        raise UserError(f"too few readings came from {some(self._view.meters)}; see wattherd status")

    def _read(self, status: StatusReply, readings: list[PowerSample], since: float) -> bool:
        """Add the meters' reading, less the other nodes' modelled draw, if each has a new one."""
        meters = self._meters(status)
        taken = min(meter["last_contact"] or 0 for meter in meters)
        if taken <= max(since, readings[-1].time if readings else 0):
            return False
        others = sum(node["watts"] for node in nodes_in(status, self._view.others))
        readings.append(PowerSample(taken, sum(meter["watts"] for meter in meters) - others))
        return True

    def _standby_watts(self, status: StatusReply) -> float | None:
        """Return the node's draw while off, which shows only on a meter of nodes that are all alike and off."""
        others = nodes_in(status, self._view.others)
        if self._view.only_nodes and all(
            n["state"] == "stopped" and n["name"] in self._node.group.names for n in others
        ):
            return float(sum(meter["watts"] for meter in self._meters(status)) / (1 + len(others)))
        return None

    def _meters(self, status: StatusReply) -> list[dict[str, Any]]:
        meters = [meter for meter in status["meters"] if meter["name"] in self._view.meters]
        if len(meters) < len(self._view.meters):
            raise self._wrong_site_error()
        return meters

    def _node_status(self, status: StatusReply) -> dict[str, Any]:
        for node in nodes_in(status, [self._node.name]):
            return node
        raise self._wrong_site_error()

    def _wrong_site_error(self) -> UserError:
        return UserError(f"the host at {self._client.url} does not run on {self._site.path}; name its file with --site")
