"""Meters that are late, slow, averaged or pushed, that count energy, or that say what cannot be."""

import json
import math
import random
import zipfile
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.control.building import MAINS, Building, Lag, make_site, restless
from tests.store.make_sample import SAMPLES
from wattherd.control import Controller, Orders
from wattherd.control.messages import Cap, MeterTiming

BILL = {"watts": 4000, "window_minutes": 15}
NODES = [{"name": "n[01-14]"}]
METERS = {
    "prompt": MeterTiming(),
    "late": MeterTiming(delay_seconds=20),
    "very late": MeterTiming(delay_seconds=70),
    "slow": MeterTiming(refresh_seconds=60),
    "late and slow": MeterTiming(20, 60),
    "averaged": MeterTiming(average_seconds=60),
    "a mean each minute": MeterTiming(0, 60, 60),
}


def behind(timing, limit=BILL, meter=MAINS, pushed=False, **site):
    building = Building(make_site([limit], NODES, [meter], **site))
    building.tamper = Lag(building, timing, pushed)
    return building


def finding(building):
    return building.controller.status().meter_findings[0]


@pytest.fixture(scope="module")
def prompt():
    return behind(MeterTiming()).run(360, restless(high=2000))


@pytest.mark.parametrize("timing", METERS.values(), ids=METERS)
def test_the_timing_is_found_and_the_limit_held_without_hunting(timing, prompt):
    building = behind(timing).run(360, restless(high=2000))
    assert finding(building)[1:3] == (timing, "learnt")
    assert max(building.means(15)) <= 4004
    assert building.work > 0.93 * prompt.work
    assert len(building.wakes) <= 1.25 * len(prompt.wakes)
    assert (finding(building).reserve_watts > 10) == (timing != MeterTiming())


def test_what_was_found_outlasts_a_restart():
    building = behind(METERS["late and slow"]).run(360, restless())
    building.restart()
    assert building.controller.meter_findings()[0][1:3] == (METERS["late and slow"], "learnt")


def test_a_timing_is_assumed_until_the_nodes_have_shown_it_and_stated_where_the_site_says():
    assert finding(behind(METERS["late"]).run(0.5, 1000)).source == "assumed"
    stated = behind(METERS["late"], meter=MAINS | {"delay_seconds": 20}).run(0.5, 1000)
    assert finding(stated)[1:3] == (METERS["late"], "stated")


def test_a_meter_that_changes_its_delay_is_learnt_again():
    building = behind(MeterTiming()).run(120, restless())
    building.tamper = Lag(building, MeterTiming(delay_seconds=40))
    assert finding(building.run(600, restless())).timing.delay_seconds == 40


def test_a_meter_that_speaks_every_30_s_is_faulty_only_when_it_misses_twice():
    building = behind(MeterTiming(refresh_seconds=30), pushed=True)
    for _ in range(360):
        building.step(1200)
        assert building.alarms == {}
    assert len(building.running) >= 9
    building.tamper = lambda _: {}
    assert "has given no reading" in building.run(1, 1200).alarms["meter:mains"]


def test_a_slow_meter_that_freezes_is_found_out():
    building = behind(METERS["slow"]).run(60, restless())
    frozen = building.tamper(building.readings)
    building.tamper = lambda _: frozen
    building.crash(building.running[0])
    building.crash(building.running[0])
    assert "stays at" in building.run(6, 1200).alarms["meter:mains"]


def test_a_breaker_behind_a_late_meter_is_over_only_until_the_jump_is_seen():
    building = behind(METERS["late"], {"watts": 4000}).run(60, 1000).run(30, 2200)
    assert sum(total > 4000 for total in building.totals) == 3


@pytest.mark.parametrize("second", [0, 300, 790, 820, 850, 880])
@pytest.mark.parametrize("name", ["very late", "late and slow"])
def test_office_max_covers_the_meters_delay(name, second):
    building = behind(METERS[name], office_max_watts=3400).run(120, restless(high=1500)).run(second / 60, 500)
    assert len(building.running) >= 5
    assert max(building.run(30, 3400).means(15)) <= 4000


@pytest.mark.parametrize("second", [0, 400, 860, 870, 880])
def test_office_max_covers_the_lease_of_a_frozen_host(second):
    building = Building(make_site([BILL], NODES, office_max_watts=3400)).run(60 + second / 60, 500)
    building.step(3400)
    building._measure(3400, None)
    building.time += 10
    assert max(building.run(15, 3400).means(15)) <= 4000


def test_an_office_max_far_above_the_limit_costs_a_bounded_share():
    free, guarded = (
        Building(make_site([BILL], NODES, **key)).run(180, 800) for key in ({}, {"office_max_watts": 9000})
    )
    assert 0.5 * free.work < guarded.work < 0.9 * free.work


def pulsing(time):
    """A load that is on for half of each minute, and always off when a slow meter looks."""
    return 600 if time % 60 < 30 else 1800


@pytest.mark.parametrize("resolution_wh", [0.001, 1, 10])
def test_windows_are_booked_from_the_energy_counter(resolution_wh):
    sampled, counted = behind(METERS["slow"]), behind(METERS["slow"])
    counted.counter = lambda wh: 1e6 + wh // resolution_wh * resolution_wh
    assert max(sampled.run(90, pulsing).means(15)) > 4400
    assert 3850 < max(counted.run(90, pulsing).means(15)) <= 4020
    assert (finding(sampled).has_counter, finding(counted).has_counter) == (False, True)


def test_a_counter_that_begins_again_books_nothing_for_that():
    building = Building(make_site([BILL], NODES))
    building.counter = lambda wh: wh % 700
    assert 3900 < fmean(building.run(120, 1200).means(15)[2:]) <= max(building.means(15)) <= 4004


def test_a_counter_in_the_wrong_unit_is_reported_and_not_used():
    building = Building(make_site([BILL], NODES))
    building.counter = lambda wh: wh / 1000
    assert max(building.run(60, 1200).means(15)) <= 4004
    assert "is not used" in building.alarms["counter:mains"]


def test_a_counter_is_not_called_wrong_on_a_few_readings():
    building = Building(make_site([BILL], NODES))
    building.counter = lambda wh: wh / 1000
    building.run(5, 1200)
    assert "counter:mains" not in building.alarms


def test_a_counter_that_stood_still_while_its_meter_read_zero_gives_the_window_nothing_back():
    building = Building(make_site([BILL], NODES))
    building.counter = lambda wh: round(wh, 2)
    frozen_wh = sum(building.run(62, 1200).totals) * building.sample / 3600
    building.counter, building.tamper = lambda _: round(frozen_wh, 2), lambda _: {"mains": 0.0}
    lost_wh = sum(building.run(0.5, 1200).totals) * building.sample / 3600 - frozen_wh
    building.counter, building.tamper = lambda wh: round(wh - lost_wh, 2), lambda readings: readings
    assert building.run(13, 1200).means(15)[4] <= 4004


def test_the_counter_tells_what_was_drawn_while_the_host_was_away():
    building = Building(make_site([BILL], NODES))
    building.counter = lambda wh: round(wh, 2)
    building.run(62, 1200)
    for _ in range(12):
        building._measure(3000, None)
        building.time += 10
    building._measure(1200, None)
    building.time += 10
    building.restart()
    assert 3950 < building.run(12, 1200).means(15)[4] <= 4004


@pytest.mark.parametrize("value", [-32768.0, -900.0, 150.0])
def test_an_export_that_the_site_cannot_have_is_a_missing_reading(value):
    building = Building(make_site([BILL], NODES)).run(60, 1200)
    dice, wakes = random.Random(1), len(building.wakes)
    building.tamper = lambda _: {"mains": value + dice.random()}
    building.run(1, 1200)
    assert "solar_max_watts" in building.alarms["meter:mains"]
    assert (len(building.wakes), building.controller.status().office_watts) == (wakes, None)


def test_export_is_believed_up_to_the_stated_solar_power():
    building = Building(make_site([BILL | {"watts": 1000}], NODES, solar_max_watts=3000)).run(60, -2500)
    assert (building.alarms, building.cluster > 3200) == ({}, True)
    assert "more export" in building.run(1, -9000).alarms["meter:mains"]


def test_jobs_that_draw_less_than_stated_show_no_negative_office():
    building = Building(make_site([BILL], NODES), real_watts=0.7).run(90, 50)
    assert (building.alarms, len(building.running)) == ({}, 14)
    assert 0 <= building.controller.status().office_watts < 200


def test_the_state_of_version_1_is_taken_over():
    with zipfile.ZipFile(SAMPLES / "1.zip") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("memory.json"))
        old = json.loads(archive.read(name))["value"]["controller"]
    key, window = next(each for each in old["limits"].items() if "used" in each[1])
    limit = {"watts": 4000, "window_minutes": float(key.split("/")[1])}
    site = make_site([limit], timezone=key.split("/", 3)[3], sample_seconds=old["loads"]["building"]["sample"])
    new = Controller(site, old).memory()
    assert (new["version"], new["limits"][key]["used"]) == (3, window["used"])
    assert new["loads"]["building"]["peak"] == old["loads"]["building"]["peak"]
    assert new["loads"]["building"]["time"] == window["time"]


spells = st.tuples(
    st.integers(1, 60),
    st.floats(200, 4500),
    st.sampled_from(["passes", "passes", "repeats", "drops"]),
    st.integers(0, 15),
    st.integers(1, 12),
)


@settings(max_examples=60)
@given(st.lists(spells, min_size=3, max_size=14), st.sampled_from([BILL, {"watts": 4000}]), st.integers(1, 3))
def test_no_sequence_of_readings_breaks_a_start_budget_or_starts_a_node_on_stale_data(story, limit, most_starts):
    """`Building` itself refuses a start beyond the budget, and one in a sample that had no reading."""
    building = Building(make_site([limit], [{"name": "n[01-14]", "max_starts_per_day": most_starts}]))
    dice, shown, draw_then, unshown_since = random.Random(1), {}, 0.0, math.inf
    for samples, office, way, delay, refresh in story:
        for n in range(samples):
            if way == "passes" and not n % refresh and len(building.totals) > delay:
                shown = {"mains": building.totals[-1 - delay] + dice.random()}
                draw_then, unshown_since = building.cluster, math.inf
            building.readings = {} if way == "drops" else shown
            building.step(office)
            # The slowest meter that can be learnt is 120 s late and renews every 330 s.
            assert not building.decision.start or building.time - unshown_since < 600
            if abs(building.cluster - draw_then) > 250:
                unshown_since = min(unshown_since, building.time)
    assert max(map(len, building.starts.values()), default=0) <= most_starts


def test_an_office_meter_whose_load_has_become_steady_is_no_longer_taken_for_slow():
    building = Building(make_site([BILL], NODES, [{"name": "office", "measures": "office"}]))
    assert finding(building.run(30, lambda time: 1000 + time // 60 % 7)).timing.refresh_seconds == 60
    assert finding(building.run(10, 1000)).timing.refresh_seconds == 0


def test_a_steady_reading_is_not_taken_for_stuck_when_a_lost_node_is_reported_late():
    building = Building(make_site([BILL], [{"name": "n", "max_starts_per_day": 1}])).run(10, 500)
    building.state["n"] = "stopped"
    building.run(1, 500).crash("n")
    assert building.run(10, 500).alarms == {}


def test_a_steady_reading_is_not_taken_for_stuck_under_a_wrong_timing():
    building = Building(make_site([BILL], [{"name": "n"}], [MAINS | {"delay_seconds": 100}])).run(10, 500)
    building.orders = building.orders._replace(holds={"n": "off"})
    assert building.run(10, 500).alarms == {}


def test_a_steady_reading_is_not_taken_for_stuck_when_it_comes_with_the_late_news_of_a_stop():
    building = Building(make_site([BILL], [{"name": "n"}])).run(10, 500)
    building.orders = building.orders._replace(holds={"n": "off"})
    building.tamper = lambda readings: {}
    building.step(500)
    assert building.state["n"] == "stopping"
    building.arrivals, building.state["n"] = {}, "stopped"
    building.run(1, 500).crash("n")
    building.tamper = lambda readings: readings
    assert building.run(10, 500).alarms == {}


def test_a_node_that_is_off_before_it_is_known_to_be_makes_no_room_under_a_breaker():
    building = Building(make_site([{"watts": 3000}], [{"name": "n[1-8]"}]))
    building.orders = Orders(holds=dict.fromkeys(building.state, "on"))
    building.run(30, 1000).orders = Orders(holds={**building.orders.holds, "n1": "off"})
    building.step(1000)
    assert building.state["n1"] == "stopping"
    building.state["n1"] = "stopped"
    building.run(2, 1000)
    assert max(building.totals[-12:]) <= 3000


def test_a_reload_does_not_take_the_nodes_last_start_for_a_fall_of_the_office():
    limit, late = {"watts": 3000}, MeterTiming(delay_seconds=60)
    building = behind(late, limit, MAINS | {"delay_seconds": 60, "average_seconds": 0})
    building.orders = building.orders._replace(caps=(Cap(400, "a cap"),))
    building.run(30, 1000).orders = Orders()
    building.run(1.5, 1000)
    building.reload()
    building.step(1000)
    assert building.controller.status().office_watts == pytest.approx(1000, abs=50)


def test_no_stop_that_can_wait_adds_to_a_reading_that_is_over_a_breaker():
    """Duty 0 always fits here, so every stop can wait."""
    building = behind(MeterTiming(delay_seconds=60), {"watts": 4000}, MAINS | {"delay_seconds": 60})
    office, shown_at_stops, lag = restless(low=200, high=2400), [], building.tamper
    building.tamper = lambda readings: setattr(building, "shown", lag(readings)) or building.shown
    for _ in range(2000):
        building.step(office(building.time))
        if building.decision.stop:
            shown_at_stops.append(building.shown["mains"])
    assert 0 < max(shown_at_stops) <= 4000
