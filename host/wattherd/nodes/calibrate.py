"""Taking a node through off, idle and full while the meter is read.

It works by holds and an ordinary job, so the limits stay in force throughout.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

from wattherd.client.http import Client
from wattherd.common.formatting import duration, some
from wattherd.errors import UserError
from wattherd.nodes.figures import Figures, Reading, Trace, figures, vantage
from wattherd.nodes.holds import Report, hold, idle_cause, nodes_in, reports, why
from wattherd.site import Node, Site

LEAST_READINGS = 3
WAIT_SECONDS = 600.0
REMIND_SECONDS = 20.0
LOAD = "sha256sum /dev/zero"


def _is_full(node: dict[str, Any]) -> bool:
    return bool(node["busy"] > 0.99 and node["duty"] > 0.99)


class Calibration:
    def __init__(self, client: Client, node: Node, site: Site, seconds: float, say: Callable[[str], None]) -> None:
        self._client, self._node, self._site, self._seconds, self._say = client, node, site, seconds, say
        self._view = vantage(node, site)
        self._patience = WAIT_SECONDS + 3 * max(node.group.boot_seconds, node.group.stop_seconds)
        self._standby: list[float | None] = []

    def run(self, load: str = LOAD) -> Figures:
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
        return figures(Trace(off, idle, full, stopping, off_again, boot_seconds, stop_ordered, standby), self._node)

    @contextlib.contextmanager
    def _in_hand(self) -> Iterator[None]:
        """Afterwards the node is held as it was before."""
        name, report = self._node.name, self._client.get("/api/status")
        if self._node.group.always_on:
            raise UserError(f"{name} is always_on, and calibration must switch it off; take that out for the while")
        if cause := idle_cause(report):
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

    def _watch(self, goal: str) -> Iterator[Report]:
        """Reports for as long as a step may take. Now and then it says what keeps it."""
        name, began, said = self._node.name, time.monotonic(), 0
        for report in reports(self._client, self._patience):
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

    def _stop(self) -> tuple[float, list[Reading]]:
        ordered, readings = self._client.get("/api/status")["time"], list[Reading]()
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
        self, what: str, steady: Callable[[dict[str, Any]], bool], settling: list[Reading] | None = None
    ) -> list[Reading]:
        """Readings over `seconds`, after half as long for the node and the meter to settle."""
        name, readings, began = self._node.name, list[Reading](), None
        self._say(f"Measuring {name} {what}, for {duration(1.5 * self._seconds)}")
        sampling = 5 * LEAST_READINGS * self._site.settings.sample_seconds
        for report in reports(self._client, 60 + 3 * self._seconds + sampling):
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

    def _read(self, report: Report, readings: list[Reading], since: float) -> bool:
        """Add the meters' reading, less the other nodes' modelled draw, if each has a new one."""
        meters = self._meters(report)
        taken = min(meter["last_contact"] or 0 for meter in meters)
        if taken <= max(since, readings[-1].time if readings else 0):
            return False
        others = sum(node["watts"] for node in nodes_in(report, self._view.others))
        readings.append(Reading(taken, sum(meter["watts"] for meter in meters) - others))
        return True

    def _share(self, report: Report) -> float | None:
        """Standby shows only on a meter of nodes that are all alike and off."""
        others = nodes_in(report, self._view.others)
        if self._view.only_nodes and all(
            n["state"] == "stopped" and n["name"] in self._node.group.names for n in others
        ):
            return float(sum(meter["watts"] for meter in self._meters(report)) / (1 + len(others)))
        return None

    def _meters(self, report: Report) -> list[dict[str, Any]]:
        meters = [meter for meter in report["meters"] if meter["name"] in self._view.meters]
        if len(meters) < len(self._view.meters):
            raise self._other_site()
        return meters

    def _own(self, report: Report) -> dict[str, Any]:
        for node in nodes_in(report, [self._node.name]):
            return node
        raise self._other_site()

    def _other_site(self) -> UserError:
        return UserError(f"the host at {self._client.url} does not run on {self._site.path}; name its file with --site")
