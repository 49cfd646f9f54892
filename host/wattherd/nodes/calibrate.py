"""Taking a node through off, idle and full while the meter is read.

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
from wattherd.errors import UserError
from wattherd.nodes.holds import StatusReply, hold, nodes_in, poll_status, why, why_not_switching
from wattherd.site import Node, Site

MOST_DOUBT = 0.15
"""As a share of the step from off to full."""


class PowerSample(NamedTuple):
    time: float
    watts: float


class MeterView(NamedTuple):
    """The meters that see a node."""

    meters: tuple[str, ...]
    others: tuple[str, ...]
    """The other nodes that they see."""
    only_nodes: bool


class Measurements(NamedTuple):
    """Watts with the other nodes' taken off."""

    off: Sequence[PowerSample]
    idle: Sequence[PowerSample]
    full: Sequence[PowerSample]
    stopping: Sequence[PowerSample]
    off_again: Sequence[PowerSample]
    boot_seconds: float
    stop_ordered: float
    standby: float | None
    """The node's draw while off, where the meters can tell."""


class NodeFigures(NamedTuple):
    off_watts: float | None
    idle_watts: float
    full_watts: float
    boot_seconds: float
    stop_seconds: float
    doubt_watts: float

    @property
    def keys(self) -> dict[str, float]:
        """For the site file."""
        return {key: value for key, value in self._asdict().items() if value is not None and key != "doubt_watts"}


def meter_view(node: Node, site: Site) -> MeterView:
    """The view that holds the least beside this node."""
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


def compute_figures(trace: Measurements, node: Node) -> NodeFigures:
    """The two spells of being off give the drift of all else that the meters see, which is taken out."""
    (first, before), (last, after) = _middle(trace.off), _middle(trace.off_again)

    def step(reading: PowerSample) -> float:
        return reading.watts - before - (after - before) * (reading.time - first) / (last - first)

    idle, full = step(_middle(trace.idle)), step(_middle(trace.full))
    doubt = max(abs(after - before) / 2, *map(_doubt, (trace.off, trace.idle, trace.full, trace.off_again)))
    if idle <= doubt or full < idle - doubt or doubt > MOST_DOUBT * full:
        seen = f"rose by {power(idle)} when {node.name} was idle and by {power(full)} when it was busy"
        cure = "check that it is the node's meter, and try when the building is quiet"
        raise UserError(f"the meter {seen}, give or take {power(doubt)}, which is too unsure to use; {cure}")
    drawing = [reading.time for reading in trace.stopping if step(reading) > idle / 2]
    dark = next((r.time for r in (*trace.stopping, *trace.off_again) if r.time > max(drawing, default=0)), last)
    base = node.group.off_watts if trace.standby is None else max(0.0, trace.standby)
    return NodeFigures(
        None if trace.standby is None else round(base, 1),
        round(base + idle, 1),
        round(base + max(idle, full), 1),
        math.ceil(trace.boot_seconds),
        max(1, math.ceil(dark - trace.stop_ordered)),
        round(doubt, 1),
    )


def _middle(readings: Sequence[PowerSample]) -> PowerSample:
    return PowerSample(statistics.median(r.time for r in readings), statistics.median(r.watts for r in readings))


def _doubt(readings: Sequence[PowerSample]) -> float:
    """About two standard errors of the median, by a measure that one kettle does not sway."""
    middle = _middle(readings).watts
    return 3.7 * statistics.median(abs(r.watts - middle) for r in readings) / math.sqrt(len(readings))


LEAST_READINGS = 3
WAIT_SECONDS = 600.0
REMIND_SECONDS = 20.0
LOAD = "sha256sum /dev/zero"


def _is_full(node: dict[str, Any]) -> bool:
    return bool(node["busy"] > 0.99 and node["duty"] > 0.99)


class Calibration:
    def __init__(self, client: Client, node: Node, site: Site, seconds: float, say: Callable[[str], None]) -> None:
        self._client, self._node, self._site, self._seconds, self._say = client, node, site, seconds, say
        self._view = meter_view(node, site)
        self._patience = WAIT_SECONDS + 3 * max(node.group.boot_seconds, node.group.stop_seconds)
        self._standby: list[float | None] = []

    def run(self, load: str = LOAD) -> NodeFigures:
        with self._in_hand():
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
        return compute_figures(
            Measurements(off, idle, full, stopping, off_again, boot_seconds, stop_ordered, standby), self._node
        )

    @contextlib.contextmanager
    def _in_hand(self) -> Iterator[None]:
        """Afterwards the node is held as it was before."""
        name, report = self._node.name, self._client.get("/api/status")
        if self._node.group.always_on:
            raise UserError(f"{name} is always_on, and calibration must switch it off; take that out for the while")
        if cause := why_not_switching(report):
            raise UserError(f"{name} cannot be switched, since {cause}; end that first")
        if self._own(report)["busy"]:
            raise UserError(f"{name} is running jobs; calibrate it when no work waits for it")
        now = report["time"]
        held = [o for o in report["overrides"] if o["kind"] == "hold" and name in o["nodes"] and o["start"] <= now]
        try:
            yield
        finally:
            with contextlib.suppress(UserError):  # each hold ends by itself too
                left = (held[-1]["end"] - self._client.get("/api/status")["time"]) / 60 if held else 0
                hold(self._client, name, held[-1]["state"] if left > 0 else "auto", max(left, 0.01))

    def _hold(self, state: Literal["on", "off"]) -> None:
        self._say(f"Switching {self._node.name} {state}")
        hold(self._client, self._node.name, state, (2 * self._patience + 6 * self._seconds) / 60)

    def _watch(self, goal: str) -> Iterator[StatusReply]:
        """Reports for as long as a step may take. Now and then it says what keeps it."""
        name, began, said = self._node.name, time.monotonic(), 0
        for report in poll_status(self._client, self._patience):
            yield report
            if (waited := time.monotonic() - began) > (said + 1) * REMIND_SECONDS:
                said += 1
                self._say(f"  {name} is not {goal} after {duration(round(waited))} ({why(report, self._own(report))})")
        raise UserError(f"{name} is not {goal} after {duration(self._patience)}; see wattherd status")

    def _boot(self) -> float:
        """From the wake, which waits for room under the limit, until it can take work."""
        woken = self._client.get("/api/status")["time"]
        self._hold("on")
        for report in self._watch("running"):
            if (state := self._own(report)["state"]) == "running":
                break
            if state == "stopped":
                woken = report["time"]
        return float(report["time"] - woken)

    def _stop(self) -> tuple[float, list[PowerSample]]:
        ordered, readings = self._client.get("/api/status")["time"], list[PowerSample]()
        self._hold("off")
        for report in self._watch("stopped"):
            if (state := self._own(report)["state"]) == "stopped":
                break
            if state == "running":
                ordered = report["time"]
            self._read(report, readings, ordered)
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
            "time_limit": self._patience + 3 * self._seconds,
        }
        job = self._client.post("/api/jobs", request)["id"]
        self._say(f"Loading {name} with job {job}")
        try:
            for report in self._watch("at full load"):
                self._check_load(job)
                if _is_full(self._own(report)):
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
        """Readings over `seconds`, after half as long for the node and the meter to settle."""
        name, readings, began = self._node.name, list[PowerSample](), None
        self._say(f"Measuring {name} {what}, for {duration(1.5 * self._seconds)}")
        sampling = 5 * LEAST_READINGS * self._site.settings.sample_seconds
        for report in poll_status(self._client, 60 + 3 * self._seconds + sampling):
            own = self._own(report)
            if not steady(own):
                cause = "it took other work" if own["busy"] and what == "idle" else why(report, own)
                cure = "calibrate when no work waits and the limit has room for the node"
                raise UserError(f"{name} did not stay {what} ({cause}); {cure}")
            began = report["time"] if began is None else began
            if settling is not None:
                self._read(report, settling, 0)
            if self._read(report, readings, began + self._seconds / 2) and own["state"] == "stopped":
                self._standby.append(self._share(report))
            if len(readings) >= LEAST_READINGS and report["time"] >= began + 1.5 * self._seconds:
                return readings
        raise UserError(f"too few readings came from {some(self._view.meters)}; see wattherd status")

    def _read(self, report: StatusReply, readings: list[PowerSample], since: float) -> bool:
        """Add the meters' reading, less the other nodes' modelled draw, if each has a new one."""
        meters = self._meters(report)
        taken = min(meter["last_contact"] or 0 for meter in meters)
        if taken <= max(since, readings[-1].time if readings else 0):
            return False
        others = sum(node["watts"] for node in nodes_in(report, self._view.others))
        readings.append(PowerSample(taken, sum(meter["watts"] for meter in meters) - others))
        return True

    def _share(self, report: StatusReply) -> float | None:
        """Standby shows only on a meter of nodes that are all alike and off."""
        others = nodes_in(report, self._view.others)
        if self._view.only_nodes and all(
            n["state"] == "stopped" and n["name"] in self._node.group.names for n in others
        ):
            return float(sum(meter["watts"] for meter in self._meters(report)) / (1 + len(others)))
        return None

    def _meters(self, report: StatusReply) -> list[dict[str, Any]]:
        meters = [meter for meter in report["meters"] if meter["name"] in self._view.meters]
        if len(meters) < len(self._view.meters):
            raise self._other_site()
        return meters

    def _own(self, report: StatusReply) -> dict[str, Any]:
        for node in nodes_in(report, [self._node.name]):
            return node
        raise self._other_site()

    def _other_site(self) -> UserError:
        return UserError(f"the host at {self._client.url} does not run on {self._site.path}; name its file with --site")
