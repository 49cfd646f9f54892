"""Nodes whose work needs longer than the grace to save."""

from tests.control.building import Building, make_site
from wattherd.control import Orders
from wattherd_scheduler.api.engine import Demand, Want


def busy_building(needs_notice):
    building = Building(make_site([{"watts": 2000, "window_minutes": 0}], [{"name": "n[1-3]"}]))

    def demand(building):
        wants = (Want(tuple(building.site.nodes), 100),)
        return Demand(wants, dict.fromkeys(building.running, 1.0), needs_notice=frozenset(needs_notice))

    building.demand = demand
    assert len(building.run(30, 200).running) == 3
    return building


def test_a_node_that_is_held_off_is_drained_until_its_work_has_left():
    building = busy_building(needs_notice := {"n1"})
    building.orders = Orders(holds={"n1": "off", "n2": "off"})
    assert (set(building.run(2, 200).running), building.controller.status().surplus) == ({"n1", "n3"}, ("n1",))
    needs_notice.clear()
    assert set(building.run(1, 200).running) == {"n3"}


def test_the_limit_does_not_wait_for_notice():
    assert not busy_building({"n1", "n2", "n3"}).run(0.5, 1990).running
