import random

import pytest

from tests.nodes.sites import NODES, site_of
from wattherd.errors import UserError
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
