import math
import random
from statistics import mean

import pytest

from tests.nodes.sites import NODES, site_of
from wattherd.control.messages import MeterTiming
from wattherd.errors import UserError
from wattherd.nodes import calibrate, holds
from wattherd.nodes.calibrate import Measurements, PowerSample, compute_figures, meter_view
from wattherd.site import parse_site

NODE = site_of(NODES).nodes["pc1"]


def trace(office, idle=50, full=80, standby=None):
    """A node that is told to stop at 400 s and goes dark at 417 s, behind a meter that also sees `office(time)`."""

    def readings(start, end, watts):
        return [PowerSample(time, office(time) + watts) for time in range(start, end)]

    stopping = readings(400, 405, full) + readings(405, 407, 10) + readings(407, 417, idle) + readings(417, 430, 0)
    spells = readings(0, 60, 0), readings(150, 210, idle), readings(300, 360, full), stopping, readings(460, 520, 0)
    return Measurements(*spells, boot_seconds=44.2, stop_ordered=400, standby=standby)


def test_a_nodes_own_meter_gives_all_five_figures():
    found = compute_figures(trace(lambda _: 3.5, standby=3.5), NODE)
    expected = {"off_watts": 3.5, "idle_watts": 53.5, "full_watts": 83.5, "boot_seconds": 45, "stop_seconds": 17}
    assert found.keys == expected


def test_drift_noise_and_a_kettle_are_taken_out_of_a_buildings_meter():
    noise = random.Random(1)
    found = compute_figures(trace(lambda t: 900 + t / 40 + noise.gauss(0, 2) + 2000 * (160 < t < 170)), NODE)
    assert "off_watts" not in found.keys
    assert (found.idle_watts, found.full_watts) == pytest.approx((52, 82), abs=1.5)
    assert found.stop_seconds == 17


@pytest.mark.parametrize(
    "unusable",
    [
        trace(lambda _: 900, idle=0, full=0),
        trace(lambda time: 900 + 300 * (time > 250)),
        trace(lambda time: random.Random(time).gauss(900, 100)),
    ],
)
def test_no_figures_come_from_the_wrong_meter_or_a_busy_office(unusable):
    with pytest.raises(UserError, match="too unsure to use"):
        compute_figures(unusable, NODE)


def meter(name, measures, nodes=""):
    return f'[[meters]]\nname = "{name}"\nmeasures = "{measures}"\n' + f'nodes = "{nodes}"\n' * bool(nodes)


def test_the_closest_meters_are_chosen():
    site = site_of(meter("l2", "building") + meter("plug", "nodes", "pc2") + NODES)
    assert meter_view(site.nodes["pc1"], site) == (("mains", "l2"), ("pc2",), False)
    assert meter_view(site.nodes["pc2"], site) == (("plug",), (), True)
    site = parse_site(meter("mains", "office") + NODES)
    with pytest.raises(UserError, match="no meter sees pc1"):
        meter_view(site.nodes["pc1"], site)


class SlowlyMeteredHost:
    """A host on a virtual clock. Its node boots in 40 s and stops in 20 s, behind a meter with the given timing."""

    url = "http://127.0.0.1"

    def __init__(self, timing, source):
        self.finding = {"name": "plug", "timing": timing._asdict(), "source": source}
        self.timing, self.now, self.loaded, self.on, self.since = timing, 2000, False, True, 0
        self.watts = [50] * self.now
        self.hold_ends = self.job_ends = math.inf

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += 1
        assert self.now < min(self.hold_ends, self.job_ends)
        self.watts.append(3 if self.state == "stopped" else 80 if self.loaded else 50)

    @property
    def state(self):
        if self.now - self.since < (40 if self.on else 20):
            return "pending"
        return "running" if self.on else "stopped"

    def get(self, path):
        if path.startswith("/api/jobs/"):
            return {"state": "running"}
        delay, refresh, average = map(int, self.timing)
        end = self.now - self.now % max(refresh, 1) - delay
        meter = {"name": "plug", "last_contact": self.now, "watts": mean(self.watts[end - max(average, 1) : end])}
        node = {"name": "pc1", "state": self.state, "busy": float(self.loaded), "duty": 1.0, "reason": ""}
        status = {"time": self.now, "dry_run": False, "paused": False, "overrides": [], "alarms": [], "reason": ""}
        return status | {"nodes": [node], "meters": [meter], "meter_findings": [self.finding]}

    def post(self, path, body=None):
        if path.endswith("/hold"):
            self.on, self.since, self.hold_ends = body["state"] == "on", self.now, self.now + 60 * body["minutes"]
        else:
            self.loaded = path == "/api/jobs"
            self.job_ends = self.now + body["time_limit"] if self.loaded else math.inf
        return {"id": "1"}


@pytest.mark.parametrize(
    ("timing", "source", "stop_seconds"),
    [
        (MeterTiming(), "learnt", (20, 22)),
        (MeterTiming(delay_seconds=90), "learnt", (20, 22)),
        (MeterTiming(delay_seconds=90), "assumed", (110, 112)),
        (MeterTiming(average_seconds=120), "stated", (20, 45)),
        (MeterTiming(20, 60, 60), "stated", (20, 90)),
        (MeterTiming(600, 900, 0), "stated", (20, 922)),
    ],
)
def test_calibration_waits_for_a_slow_meter(monkeypatch, timing, source, stop_seconds):
    host, site = SlowlyMeteredHost(timing, source), site_of(meter("plug", "nodes", "pc1") + NODES)
    monkeypatch.setattr(calibrate, "time", host)
    monkeypatch.setattr(holds, "time", host)
    found = calibrate.Calibration(host, site.nodes["pc1"], site, 60, lambda _: None).run()
    assert (found.off_watts, found.idle_watts, found.full_watts) == (3, 50, 80)
    assert stop_seconds[0] <= found.stop_seconds <= stop_seconds[1]
