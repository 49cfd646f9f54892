import math
import random

import pytest

from tests.control.building import MAINS, Building, make_site
from wattherd.control import Controller
from wattherd.errors import UserError

BILL = {"watts": 4000, "window_minutes": 15}
BREAKER = {"watts": 4000}
BANDS = [{"up_to_watts": 2000, "nodes": 8}]


def settled(limit=BILL, **options):
    building = Building(make_site([limit], **options)).run(60, 1200)
    building.wakes.clear()
    return building


@pytest.mark.parametrize("limit", [BILL, BREAKER, BILL | {"rolling": True}], ids=["bill", "breaker", "rolling"])
@pytest.mark.parametrize("value", [None, math.nan, math.inf, 1e9, -1e9, 0.0])
def test_missing_and_absurd_readings_shed_load_until_good_ones_return(limit, value):
    building = settled(limit)
    before = building.cluster
    building.tamper = lambda _: {} if value is None else {"mains": value}
    building.run(1, 1200)
    assert building.cluster < 0.8 * before
    assert "Nothing starts" in building.alarms["meter:mains"]
    assert building.controller.status().building_watts is None
    assert (building.run(11, 1200).running, building.wakes) == ([], [])
    building.tamper = lambda readings: readings
    assert building.run(60, 1200).cluster > 0.9 * before
    assert building.alarms == {}


def test_bands_shed_without_readings():
    building = Building(make_site(bands=BANDS)).run(10, 1000)
    building.tamper = lambda _: {}
    assert len(building.run(0.5, 1000).running) == 8
    assert building.run(2, 1000).running == []


def test_one_missed_reading_is_borne_and_two_are_not():
    building = settled()
    building.tamper = lambda _: {}
    building.step(1200)
    assert building.alarms == {}
    building.step(1200)
    assert list(building.alarms) == ["meter:mains"]


def test_nodes_found_running_with_no_reading_get_no_duty():
    building = settled()
    building.restart(remember=False)
    building.tamper = lambda _: {}
    building.step(1200)
    assert {building.duty[name] for name in building.running} == {0}


def test_a_frozen_reading_is_found_out_by_the_nodes_own_changes():
    building = Building(make_site([BILL]))
    building.tamper = lambda _: {"mains": 1250.0}
    building.run(2, 3000)
    assert "stays at 1.25 kW" in building.alarms["meter:mains"]
    assert building.run(15, 3000).running == []


def test_a_meter_that_moves_but_misses_the_nodes_is_found_out():
    dice = random.Random(1)
    building = Building(make_site([BREAKER | {"watts": 20_000}], [{"name": "n[01-12]", "boot_seconds": 200}]))
    building.tamper = lambda _: {"mains": dice.gauss(1200, 5)}
    for _ in range(5):
        for name in building.run(6, 1200).running:
            building.crash(name)
    assert "does not follow the nodes" in building.alarms["meter:mains"]


def test_a_steady_office_meter_is_not_taken_for_frozen():
    building = settled(meters=[{"name": "office", "measures": "office"}])
    assert (building.alarms, len(building.running)) == ({}, 10)


def test_a_meter_that_lags_by_two_samples_is_believed():
    building = Building(make_site([BILL]))
    building.tamper = lambda _: {"mains": building.totals[-3]} if len(building.totals) > 2 else {}
    building.run(180, lambda time: 1200 if time % 3600 < 1800 else 2200)
    assert building.alarms == {}
    assert 3800 < max(building.means(15)) < 4000 * 1.01


@pytest.mark.parametrize("lost", ["mains", "rack"])
def test_control_goes_on_when_other_meters_cover_for_a_silent_one(lost):
    building = settled(meters=[MAINS, {"name": "office", "measures": "office"}, {"name": "rack", "measures": "nodes"}])
    building.tamper = lambda readings: {name: watts for name, watts in readings.items() if name != lost}
    assert 3800 < building.run(30, 1200).means(15)[-1] <= 4000
    assert "Control goes on" in building.alarms[f"meter:{lost}"]


@pytest.mark.parametrize("rolling", [False, True])
def test_a_restart_in_mid_window_remembers_what_the_window_has_used(rolling):
    def window(remember):
        building = settled(BILL | {"rolling": rolling}).run(2, 9000)
        building.restart(remember=remember)
        return building.run(13, 1200).means(15)[-1]

    assert window(remember=True) <= 4004 < window(remember=False)


def test_memory_carries_over_to_a_changed_site():
    building = settled().run(1, 9000)
    building.restart(make_site([BILL | {"watts": 3800}, BREAKER], [{"name": "n[01-10]", "cores": 8}]))
    assert building.run(14, 1200).means(15)[-1] <= 3804


def test_time_without_a_controller_counts_at_the_last_draw():
    building = settled().run(3, 1200)
    for _ in range(30):
        building._measure(1500, None)
        building.time += 10
    building.restart()
    assert building.run(7, 1500).means(15)[-1] <= 4004


@pytest.mark.parametrize("jump", [-7200, 7200])
def test_control_survives_a_jump_of_the_clock(jump):
    building = settled()
    building.time += jump
    assert 3800 < building.run(45, 1200).means(15)[-1] <= 4004
    assert building.alarms == {}


@pytest.mark.parametrize(("memory", "cause"), [({"version": 99}, "upgrade"), ({"version": 1, "nodes": 3}, "damaged")])
def test_a_memory_that_cannot_be_read_is_refused(memory, cause):
    with pytest.raises(UserError, match=cause):
        Controller(make_site([BILL]), memory)
