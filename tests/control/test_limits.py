import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.control.building import MAINS, MONDAY, Building, make_site, restless
from wattherd.control import Cap, Controller, Observation, Orders
from wattherd.control.calendar import Timetable, window_around

BILL = {"watts": 4000, "window_minutes": 15}
BREAKER = {"watts": 4000}


def at(text, zone="Europe/Paris"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def test_windows_are_held_and_nearly_filled():
    building = Building(make_site([BILL], nodes=[{"name": "n[01-14]"}])).run(360, restless())
    means = building.means(15)
    assert max(means) <= 4000 * 1.001
    assert sum(means[4:]) / len(means[4:]) > 0.95 * 4000


def test_energy_left_early_in_a_window_is_spent_late():
    building = Building(make_site([BILL])).run(60, 1500)
    building.orders = Orders(paused=True)
    building.run(5, 200)
    building.orders = Orders()
    building.run(10, 2000)
    assert building.means(1)[-5] > 4200
    assert building.means(15)[-1] <= 4000


def test_a_rolling_limit_holds_the_spans_that_aligned_windows_miss():
    def office(time):
        return 2900 if 600 <= time % 1800 < 1200 else 1000

    aligned, rolling = (Building(make_site([BILL | {"rolling": flag}])).run(180, office) for flag in (False, True))
    assert max(aligned.means(15, rolling=True)) > 4040
    assert max(rolling.means(15, rolling=True)) <= 4000 * 1.001
    assert rolling.work > 0.8 * aligned.work


def test_a_breaker_is_over_for_one_reading_after_a_jump_that_duty_can_take():
    building = Building(make_site([BREAKER])).run(60, 1000).run(30, 2200)
    assert sum(total > 4000 for total in building.totals) == 1
    assert min(building.totals[-30:]) > 3600


def test_a_breaker_sheds_nodes_at_once_when_duty_is_not_enough():
    building = Building(make_site([BREAKER])).run(60, 1000).run(10, 3600)
    assert sum(total > 4000 for total in building.totals) == 3
    assert len(building.running) <= 2


def test_several_limits_all_hold():
    limits = [BILL, {"watts": 3600, "window_minutes": 60}, {"watts": 3900, "window_minutes": 30, "rolling": True}]
    building = Building(make_site(limits)).run(240, restless(2))
    assert max(building.means(15)) <= 4004
    assert 3400 < max(building.means(60)) <= 3604
    assert max(building.means(30, rolling=True)) <= 3904


def test_a_limit_on_one_phase_holds_back_only_the_nodes_behind_it():
    meters = [{"name": name, "measures": "building"} for name in "ab"]
    limits = [{"watts": 9000}, {"watts": 1200, "meter": "a", "nodes": "n[01-05]"}]
    building = Building(make_site(limits, meters=meters)).run(60, {"a": 400, "b": 400})
    assert 1000 < max(building.meter_log["a"]) <= 1200
    assert [building.duty[f"n{n:02}"] for n in range(6, 11)] == [1] * 5


def test_a_circuit_meter_is_not_added_to_the_building():
    meters = [MAINS, {"name": "rack", "measures": "circuit", "nodes": "n[01-05]"}]
    building = Building(make_site([{"watts": 9000}, {"watts": 700, "meter": "rack"}], meters=meters)).run(60, 1000)
    assert 600 < max(building.meter_log["rack"]) <= 700
    assert building.controller.status().building_watts == pytest.approx(building.totals[-2])


@pytest.mark.parametrize(
    "meters",
    [
        [{"name": "office", "measures": "office", "delay_seconds": 0}],
        [{"name": "office", "measures": "office"}, {"name": "rack", "measures": "nodes"}],
        [{"name": "office", "measures": "office"}, {"name": "rack", "measures": "nodes", "nodes": "n[01-04]"}, MAINS],
    ],
    ids=["office", "chassis", "mix"],
)
def test_each_way_of_metering_gives_the_same_control(meters):
    plain = Building(make_site([BILL])).run(120, restless(3))
    building = Building(make_site([BILL], meters=meters)).run(120, restless(3))
    assert max(building.means(15)) <= 4004
    assert building.work == pytest.approx(plain.work, rel=0.01)


@pytest.mark.parametrize("solar_sign", [1, -1])
def test_solar_makes_room_whichever_sign_its_meter_has(solar_sign):
    meters = [{"name": "office", "measures": "office"}, {"name": "roof", "measures": "solar"}]
    building = Building(make_site([{"watts": 1000}], meters=meters))
    building.tamper = lambda readings: readings and readings | {"roof": solar_sign * 2000}
    building.run(60, {"office": 1000, "roof": -2000})
    assert 1700 < building.cluster <= 2000


def test_export_is_room_now_but_no_credit_for_later():
    building = Building(make_site([BILL | {"watts": 1000}], solar_max_watts=7000)).run(65, -6000).run(10, 500)
    assert building.totals[6 * 60] == pytest.approx(-3000)
    assert building.means(15, [max(0, total) for total in building.totals])[-1] <= 1001


@pytest.mark.parametrize("limit", [BILL, BREAKER, BILL | {"rolling": True}], ids=["bill", "breaker", "rolling"])
def test_a_limit_with_hours_holds_from_its_first_minute_and_lifts_after(limit):
    site = make_site([limit | {"watts": 2000, "days": "Mon", "from": "23:00", "to": "01:00"}], timezone="Europe/Paris")
    building = Building(site, start=at("2026-01-05T22:00")).run(240, 1000)
    means = building.means(15) if "window_minutes" in limit else building.totals
    hour = len(means) // 4
    assert means[hour // 2] == means[-1] == 4000
    assert 1800 < max(means[hour : 3 * hour]) <= 2002


@pytest.mark.parametrize(
    ("night", "hours"), [("2026-03-28", 7), ("2026-10-24", 9), ("2026-06-06", 8), ("2026-06-07", 0)]
)
def test_night_hours_follow_the_wall_clock_through_its_changes(night, hours):
    (limit,) = make_site([BREAKER | {"days": "Sat", "from": "22:00", "to": "06:00"}]).limits
    timetable, noon = Timetable(limit, ZoneInfo("Europe/Paris")), at(f"{night}T12:00")
    assert sum(timetable.touches(time, time) for time in range(int(noon), int(noon) + 86400, 60)) == hours * 60


@pytest.mark.parametrize(
    ("zone", "time", "minutes", "start", "seconds"),
    [
        ("Asia/Kathmandu", "2026-01-05T10:10", 30, "2026-01-05T10:00", 1800),
        ("Europe/Paris", "2026-10-25T02:40", 30, "2026-10-25T02:30", 1800),
        ("Europe/Paris", "2026-03-29T01:00", 1440, "2026-03-29T00:00", 23 * 3600),
        ("Europe/Paris", "2026-10-25T23:30", 1440, "2026-10-25T00:00", 25 * 3600),
    ],
)
def test_windows_lie_on_the_sites_clock(zone, time, minutes, start, seconds):
    assert window_around(at(time, zone), minutes * 60, ZoneInfo(zone)) == (at(start, zone), at(start, zone) + seconds)


def test_hour_windows_in_a_half_hour_zone_hold_on_either_clock():
    building = Building(make_site([BILL | {"window_minutes": 60}], timezone="Asia/Kolkata")).run(300, restless(4))
    assert max(building.means(60) + building.means(60, building.totals[180:])) <= 4004


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("second", [0, 10, 200, 450, 800, 860, 890])
def test_with_office_max_no_window_goes_over_whenever_the_jump_comes(second, rolling):
    site = make_site([BILL | {"rolling": rolling}], office_max_watts=3750)
    building = Building(site, real_watts=1.1).run(45 + second / 60, 500)
    assert building.work > 0.6 * 10 * 45 * 60
    assert max(building.run(30, 3750).means(15, rolling=rolling)) <= 4000


@pytest.mark.parametrize("second", [450, 600, 880])
def test_an_office_max_above_the_limit_covers_the_second_half_of_a_window(second):
    building = Building(make_site([BILL], office_max_watts=4400)).run(45 + second / 60, 500)
    assert len(building.running) >= 9
    assert building.run(15, 4400).means(15)[3] <= 4000


def test_turns_between_readings_do_not_hide_a_rising_office():
    controller = Controller(make_site([BILL], office_max_watts=3900))
    paused = Orders(paused=True)
    for second in range(891):
        readings = {} if second % 10 else {"mains": 1000.0 + 2 * second}
        controller.decide(Observation(MONDAY + second, readings, {}, None, paused))
    assert controller.status().limits[0].mean_watts == pytest.approx(1900, abs=1)


def test_with_office_max_a_breaker_is_never_over():
    building = Building(make_site([BREAKER], office_max_watts=2800), real_watts=1.1).run(120, restless(5))
    assert max(building.totals) <= 4000
    assert building.cluster > 900


@pytest.mark.parametrize("limit", [BILL, BREAKER], ids=["bill", "breaker"])
def test_a_limit_that_cannot_be_met_sheds_all_and_reports_the_shortfall(limit):
    building = Building(make_site([limit])).run(30, 1000).run(30, 4950)
    assert building.running == []
    assert building.controller.status().budget_watts == 0
    assert "1 kW over" in building.alarms["limit:1"]
    assert len(building.run(90, 1000).running) >= 9


def test_the_lowest_cap_wins_and_gives_its_reason():
    building = Building(make_site([BILL])).run(30, 500)
    building.orders = Orders(caps=(Cap(2000, "price"), Cap(700, "the {utility} asked")))
    building.run(2, 500)
    assert building.cluster <= 700
    assert building.decision.reason == "the {utility} asked: at most 700 W for the nodes"
    assert len(building.run(30, 500).running) == 2


def test_only_a_limit_that_follows_the_bill_rises_to_the_free_peak():
    for follows, expected in ((False, 2000), (True, 3000)):
        building = Building(make_site([BILL | {"watts": 2000, "follow_bill": follows}]))
        building.orders = Orders(free_peak_watts=3000)
        assert 0.95 * expected < building.run(90, 500).means(15)[-1] <= expected


BANDS = [{"up_to_watts": 600, "nodes": 2}, {"up_to_watts": 900, "nodes": 1}]


@pytest.mark.parametrize("measures", ["office", "building"])
def test_bands_follow_the_office_load(measures):
    building = Building(make_site(bands=BANDS, meters=[{"name": "m", "measures": measures}]))
    counts = [len(building.run(5, watts).running) for watts in (600, 601, 901, 700, 100)]
    assert counts == [2, 1, 0, 1, 2]
    assert "the band up to 600 W allows 2 nodes" in building.decision.reason


def test_a_load_that_hovers_on_a_bands_edge_switches_once():
    building = Building(make_site(bands=BANDS)).run(5, 500).run(60, lambda time: 600 + 10 * math.sin(time / 40))
    assert (len(building.wakes), len(building.stops)) == (2, 1)
    assert len(building.run(15, 595).running) == 2


def test_a_rolling_window_that_no_stop_can_save_does_not_keep_the_nodes_on():
    def site(watts):
        return make_site([{"watts": watts, "window_minutes": 5, "rolling": True}], [{"name": "n[1-4]"}])

    building = Building(site(2400)).run(30, 1000)
    building.site = site(1300)
    building.reload()
    assert building.run(8, 1000).means(5, rolling=True)[-1] <= 1300


def test_work_goes_on_under_a_rolling_limit_that_one_more_jump_would_fill():
    building = Building(make_site([{"watts": 3000, "window_minutes": 5, "rolling": True}], [{"name": "n[1-4]"}]))
    for _ in range(2):
        building.run(20, 600).run(20, 2000)
    before = building.work
    assert building.run(30, 2000).work - before > 30 * 60
    assert max(building.means(5, building.totals[-180:], rolling=True)) <= 3000
