"""Whatever happens, `Building` sees no order out of turn, no start budget broken and no start without a reading."""

import json
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.control.building import MAINS, Building, make_site
from wattherd.control import Cap, Orders
from wattherd_scheduler.api.engine import Demand, Want

NAMES = ("a1", "a2", "a3", "b1", "b2")
names = st.sampled_from(NAMES)
widths = st.sampled_from([1, 1, 2, 4])
watts = st.floats(0, 4000)
group = st.fixed_dictionaries(
    {
        "speed": st.floats(0.1, 10),
        "idle_watts": st.sampled_from([5, 100, 300]),
        "boot_seconds": st.floats(0, 120),
        "stop_seconds": st.floats(0, 60),
        "max_starts_per_day": st.integers(1, 3),
        "always_on": st.sampled_from([False, False, False, True]),
    }
)
limit = st.one_of(
    st.fixed_dictionaries({"watts": watts}, optional={"from": st.just("00:10"), "meter": st.just("mains")}),
    st.fixed_dictionaries(
        {"watts": watts, "window_minutes": st.sampled_from([1, 5, 15]), "rolling": st.booleans()},
        optional={"to": st.just("00:20")},
    ),
)
sites = st.builds(
    lambda a, b, limits, bands, more, extra: make_site(
        limits, [a | {"name": "a[1-3]"}, b | {"name": "b[1-2]"}], [MAINS, *more], bands, **extra
    ),
    group,
    group,
    st.lists(limit, max_size=3),
    st.sampled_from([[], [], [{"up_to_watts": 1000, "nodes": 4}, {"up_to_watts": 2000, "nodes": 1}]]),
    st.sampled_from([[], [{"name": "o", "measures": "office"}, {"name": "r", "measures": "nodes", "nodes": "a1"}]]),
    st.fixed_dictionaries({"idle_minutes": st.just(1)}, optional={"office_max_watts": watts}),
)
demands = st.none() | st.builds(
    Demand,
    wants=st.lists(st.builds(Want, st.lists(names).map(tuple), st.integers(0, 40), st.integers(1, 5), widths)).map(
        tuple
    ),
    busy=st.dictionaries(names, st.floats(0, 1)),
    vacate_cost=st.dictionaries(names, st.floats(0, 1e5)),
    pinned=st.dictionaries(names, st.just("in use"), max_size=1),
    speeds=st.just({}),
    gangs=st.lists(st.lists(names).map(tuple), max_size=2).map(tuple),
    ends_in=st.dictionaries(names, st.floats(0, 900)),
)
orders = st.builds(
    Orders,
    caps=st.lists(st.builds(Cap, watts, st.just("a cap")), max_size=1).map(tuple),
    holds=st.dictionaries(names, st.sampled_from(["on", "off"]), max_size=2),
    paused=st.sampled_from([False, False, False, True]),
    free_peak_watts=st.just(0.0),
)
spells = st.fixed_dictionaries(
    {
        "samples": st.integers(1, 70),
        "office": st.floats(-1000, 5000),
        "meter": st.sampled_from(["good"] * 5 + ["silent", "nan", "absurd"]),
        "deaf": st.sets(names, max_size=2),
        "crash": st.sets(names),
        "demand": demands,
        "orders": orders,
        "then": st.sampled_from(["", "", "", "restart", "skip a day"]),
    }
)
METERS = {
    "good": lambda readings: readings,
    "silent": lambda _: {},
    "nan": lambda readings: dict.fromkeys(readings, math.nan),
    "absurd": lambda readings: dict.fromkeys(readings, 1e12),
}


@settings(max_examples=60)
@given(sites, st.lists(spells, min_size=3, max_size=10))
def test_no_order_is_ever_wrong(site, story):
    building = Building(site)
    for spell in story:
        building.tamper, building.deaf = METERS[spell["meter"]], spell["deaf"]
        building.demand, building.orders = spell["demand"], spell["orders"]
        for name in spell["crash"] & set(building.running):
            building.crash(name)
        wakes, stops = len(building.wakes), len(building.stops)
        for _ in range(spell["samples"]):
            building.step(spell["office"])
        if spell["meter"] != "good" or spell["orders"].paused:
            assert len(building.wakes) == wakes
        for name in building.stops[stops:]:
            assert not site.nodes[name].group.always_on
            assert spell["orders"].holds.get(name) != "on"
            assert name not in (spell["demand"].pinned if spell["demand"] else ())
        status = building.controller.status()
        assert json.dumps(status, allow_nan=False)
        assert 0 < status.fallback_duty <= 1
        if spell["then"] == "restart":
            building.restart()
        building.time += 86400 * (spell["then"] == "skip a day")
