"""Nodes do not switch at the moment when the controller thinks that they do, and clocks are set."""

from unittest import mock

import pytest

from tests.control.building import MAINS, Building, Lag, make_site, restless
from wattherd.control import Orders
from wattherd.control.messages import Cap, MeterTiming

BILL = {"watts": 4000, "window_minutes": 15}
IDLE_SWING_TRANSITION = [95, 200, 295]


class LateNews(Building):
    """A node is off at once, and known to be so only after its stated time."""

    def _measure(self, office, demand):
        stopping = [name for name, state in self.state.items() if state == "stopping"]
        self.state |= dict.fromkeys(stopping, "stopped")
        super()._measure(office, demand)
        self.state |= dict.fromkeys(stopping, "stopping")


class SetClock(Building):
    step_seconds = 0.0

    def set_clock(self, seconds):
        self.time, self.step_seconds = self.time + seconds, seconds
        self.arrivals = {name: (when + seconds, state) for name, (when, state) in self.arrivals.items()}

    def _add_reports(self, observation):
        seconds, self.step_seconds = self.step_seconds, 0.0
        return observation._replace(clock_step_seconds=seconds)


def learnt_watts(building):
    (figures,) = building.controller.memory()["watts"].values()
    return [watts for _, watts, _ in figures]


def test_stops_that_are_known_late_teach_no_wrong_watts():
    building = LateNews(make_site([BILL], [{"name": "n[01-10]", "max_starts_per_day": 100}]))
    building.run(600, restless(high=3400))
    assert len(building.stops) > 20
    assert learnt_watts(building) == pytest.approx(IDLE_SWING_TRANSITION, rel=0.1)


def test_a_dead_node_does_not_teach_that_boots_are_free():
    building = Building(make_site([BILL], [{"name": "n[1-3]"}]))
    building.deaf, building.tamper = {"n3"}, Lag(building, MeterTiming())
    building.run(1200, restless(high=900))
    assert building.wakes.count("n3") > 6
    assert learnt_watts(building) == pytest.approx(IDLE_SWING_TRANSITION, rel=0.05)


def test_a_wake_that_has_yet_to_take_effect_is_no_fall_of_the_office():
    building = Building(make_site([{"watts": 1500}], meters=[MAINS | {"delay_seconds": 0, "average_seconds": 0}]))
    building.deaf, building.tamper = set(building.site.nodes), Lag(building, MeterTiming())
    while not building.wakes:
        building.step(1000)
    building.step(1000)
    building.step(1000)
    assert building.controller.status().office_watts == pytest.approx(1000, abs=20)
    assert len(building.wakes) == 1


@pytest.mark.parametrize("seconds", [7200, -7200])
def test_a_clock_that_is_set_neither_repeats_a_wake_nor_passes_for_a_fall_of_the_office(seconds):
    building = SetClock(make_site([{"watts": 3000}], meters=[MAINS | {"delay_seconds": 40, "average_seconds": 0}]))
    building.tamper = Lag(building, MeterTiming(delay_seconds=40))
    while not building.wakes:
        building.step(1000)
    building.step(1000)
    building.set_clock(seconds)
    for _ in range(12):
        building.step(1000)
        assert building.controller.status().office_watts == pytest.approx(1000, abs=20)
    assert len(building.wakes) == len(set(building.wakes))


def test_a_restart_does_not_take_the_nodes_last_duty_for_a_fall_of_the_office():
    building = Building(make_site([{"watts": 2500}], meters=[MAINS | {"delay_seconds": 40, "average_seconds": 0}]))
    building.tamper = Lag(building, MeterTiming(delay_seconds=40))
    building.run(20, 1000).orders = Orders(caps=(Cap(550, "a cap"),))
    building.run(0.5, 1000).orders = Orders()
    building.run(0.2, 1000).restart()
    for _ in range(6):
        building.step(1000)
        assert building.controller.status().budget_watts <= 2500 - 1000


def test_a_guaranteed_breaker_that_is_lowered_leaves_room_to_stop_a_held_node():
    def site(watts):
        return make_site([{"watts": watts}], [{"name": "n[1-4]"}], office_max_watts=1000)

    building = Building(site(3000)).run(20, 500)
    building.site = site(1360)
    building.reload()
    held = building.run(5, 500).running[0]
    building.orders, before = Orders(holds={held: "off"}), len(building.totals)
    assert held not in building.run(2, 1000).running
    assert max(building.totals[before:]) <= 1360


def test_the_watts_of_a_node_that_is_found_lost_are_not_given_out_a_second_time():
    building = LateNews(make_site([{"watts": 2700}], meters=[MAINS | {"delay_seconds": 30, "average_seconds": 0}]))
    building.tamper = Lag(building, MeterTiming(delay_seconds=30))
    lost = building.run(60, 1000).running[0]
    building.state[lost] = "stopping"  # it draws nothing, and nobody is told
    with mock.patch.object(building, "_obey"):
        building.run(1, 1000)
    building.crash(lost)
    for _ in range(4):
        building.step(1000)
        assert building.controller.status().budget_watts <= 1700
