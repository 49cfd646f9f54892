"""The budget is shared as power limits first, then as duty, by what each card really draws."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from tests.control.building import MONDAY, Building, make_site, restless
from wattherd.cli.decide import decide
from wattherd.control import Cap, Orders
from wattherd.control.messages import Hardware, LimitRange, Progress
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.simulation import Load, simulate
from wattherd.simulation.outcome import summarise
from wattherd_scheduler.api.engine import Demand

CARDS = {"gpus": 2, "gpu_min_watts": 100, "gpu_max_watts": 300}
RIG = {"name": "g[1-4]", "idle_watts": 200, "full_watts": 810, "always_on": True}
"""Two cards that idle at 45 W each, and 100 W for the processor."""


class GpuBuilding(Building):
    """A card draws its limit or its job's appetite, whichever is less. Its speed is a curve of its own."""

    def __init__(self, site):
        super().__init__(site)
        self.limit = dict.fromkeys(site.nodes, 300.0)
        self.appetite = dict.fromkeys(site.nodes, 290.0)
        self.sensitivity = dict.fromkeys(site.nodes, 1.0)
        self.hardware, self.done = {}, {}

    def cap(self, watts, minutes=3):
        self.orders = Orders(caps=(Cap(watts, "a cap"),))
        return self.run(minutes, 1000)

    def _card(self, name):
        draw = min(self.limit[name], self.appetite[name])
        return draw, 1 - self.sensitivity[name] * 1.5 * (1 - draw / self.appetite[name]) ** 2

    def _swing(self, name):
        draw, speed = self._card(name)
        return (100 + 2 * (draw - 45), speed) if self.state[name] == "running" else (100, 0)

    def _add_reports(self, observation):
        for name in self.done:
            self.done[name] += self.duty[name] * self._card(name)[1] * self.sample / 1e6
        found, self.hardware = self.hardware, {}
        return observation._replace(
            gpu_watts={name: 45 + self.duty[name] * (self._card(name)[0] - 45) for name in self.running},
            hardware=found,
            progress={name: Progress("7", done) for name, done in self.done.items()},
        )

    def _obey(self, decision, readings):
        super()._obey(decision, readings)
        for name, watts in decision.gpu_limit.items():
            assert self.state[name] == "running"
            assert 100 <= watts <= 300
            self.limit[name] = watts


def rig(cards=CARDS, limits=(), **keys):
    return GpuBuilding(make_site(limits, nodes=[RIG | cards | keys])).run(4, 1000)


def test_limits_fall_first_and_duty_only_at_the_knee():
    building = rig()
    assert set(building.limit.values()) == {300}
    building.cap(2700)
    assert set(building.duty.values()) == {1}
    assert all(200 < watts < 260 for watts in building.limit.values())
    assert building.cluster == pytest.approx(2700, rel=0.015)
    knee = building.cap(1600).limit["g1"]
    assert 150 < knee < 200
    assert building.cap(1200).limit["g1"] == pytest.approx(knee, abs=13)
    assert 0.2 < building.duty["g1"] < 0.35
    assert building.cluster == pytest.approx(1200, rel=0.015)
    status = building.cap(2700).controller.status().nodes[0]
    assert status.gpu_limit == building.limit["g1"]
    assert status.reason.startswith(f"always on; each card is limited to {status.gpu_limit:.0f} W: a cap")
    assert set(building.cap(9000).limit.values()) == {300}


def test_a_site_that_turns_limits_off_holds_the_cap_by_duty_and_does_less_work():
    with_limits, without = rig().cap(2300, 30), rig(power_limits=False).cap(2300, 30)
    assert set(without.limit.values()) == {300}
    assert without.cluster == pytest.approx(2300, rel=0.015)
    assert with_limits.work > 1.2 * without.work


def test_what_a_light_job_leaves_of_its_limit_goes_to_the_others():
    building = rig()
    building.appetite["g1"] = 50
    building.cap(1500)
    assert building.duty["g1"] == 1
    assert building.cluster == pytest.approx(1500, rel=0.015)
    building.appetite["g1"] = 290
    assert building.run(1 / 6, 1000).cluster < 1530


def test_with_a_guarantee_every_card_could_fill_its_limit():
    site = make_site([{"watts": 3500, "window_minutes": 0}], nodes=[RIG | CARDS], office_max_watts=1200)
    building = GpuBuilding(site)
    building.appetite = dict.fromkeys(site.nodes, 80)
    building.run(10, 1000)
    at_worst = sum(200 + building.duty[name] * (100 + 2 * (building.limit[name] - 45)) for name in site.nodes)
    assert 1800 < at_worst <= 2300


def test_the_agents_range_is_used_and_duty_takes_over_from_a_card_that_refuses():
    building = rig({"gpus": 2}).cap(2700)
    assert set(building.limit.values()) == {300}
    building.hardware = dict.fromkeys(building.site.nodes, Hardware(gpu=LimitRange(150, 300, 2)))
    assert set(building.cap(2700).duty.values()) == {1}
    assert min(building.cap(1000).limit.values()) >= 150
    building.hardware, building.limit["g1"] = {"g1": Hardware(gpu=LimitRange(300, 300, 2))}, 300
    building.cap(2300)
    assert building.limit["g1"] == 300
    assert building.duty["g1"] < 1
    assert building.cluster == pytest.approx(2300, rel=0.015)


def test_a_job_that_reports_progress_and_loses_little_gives_its_watts_to_the_others():
    building = rig()
    building.sensitivity["g1"], building.done = 0.1, dict.fromkeys(building.site.nodes, 0.0)
    for watts in (3200, 2200, 2900, 2100, 2500):
        building.cap(watts)
    assert building.limit["g1"] < building.limit["g2"] - 50
    assert building.cluster == pytest.approx(2500, rel=0.015)


def test_the_nodes_of_one_job_have_one_duty_and_one_limit():
    building = rig()
    building.appetite["g1"] = 120
    building.demand = Demand(busy=dict.fromkeys(building.site.nodes, 1.0), gangs=(("g1", "g2"),))
    for watts in (1100, 2400):
        building.cap(watts)
        assert (building.duty["g1"], building.limit["g1"]) == (building.duty["g2"], building.limit["g2"])
        assert building.cluster <= 1.015 * watts


def test_a_lower_tier_is_slowed_and_stopped_first_and_no_tier_lifts_a_cap():
    building = Building(make_site(nodes=[{"name": "n[1-3]"}])).run(4, 1000)
    building.demand = Demand(busy=dict.fromkeys(building.site.nodes, 1.0), tiers={"n1": 1, "n3": -1})
    building.orders = Orders(caps=(Cap(604, "a cap"),))
    building.step(1000)
    assert building.duty == pytest.approx({"n1": 1, "n2": 0.5, "n3": 0.02}, abs=0.01)
    building.orders = Orders(caps=(Cap(200, "a cap"),))
    building.run(2, 1000)
    assert building.stops[:2] == ["n3", "n2"]
    assert building.cluster <= 201


def test_each_circuit_holds_its_own_limit():
    meters = [{"name": "mains", "measures": "building"}, {"name": "rack", "measures": "circuit", "nodes": "g[1-2]"}]
    site = make_site([{"watts": 1000, "window_minutes": 0, "meter": "rack"}], nodes=[RIG | CARDS], meters=meters)
    building = GpuBuilding(site).run(15, 1000)
    assert 900 < building.meter_log["rack"][-1] <= 1000
    assert building.limit["g3"] == 300


def test_a_restart_in_a_pause_keeps_each_nodes_limit_and_duty():
    building = rig()
    building.appetite["g1"] = 100
    before = dict(building.cap(1500).limit), dict(building.duty)
    building.orders = Orders(paused=True)
    building.restart()
    building.step(1000)
    assert (building.decision.gpu_limit, building.decision.duty) == before
    assert building.controller.status().office_watts == pytest.approx(1000, abs=30)


def test_windows_hold_while_nodes_with_cards_are_switched():
    site = make_site([{"watts": 4200, "window_minutes": 15}], nodes=[RIG | CARDS | {"always_on": False}])
    building = GpuBuilding(site).run(120, restless())
    assert max(building.means(15)) <= 4200 * 1.002
    assert np.mean(building.totals[180:]) > 0.95 * 4200


def test_simulate_models_the_limits():
    def summary(**keys):
        site = make_site([{"watts": 3200, "window_minutes": 15}], nodes=[RIG | CARDS | keys])
        return summarise(simulate(site, Load([MONDAY], [1000.0], MONDAY + 7200)))

    with_limits, without = summary(), summary(power_limits=False)
    assert with_limits.peak_watts <= 3200
    assert with_limits.work > 1.2 * without.work
    assert 85 < with_limits.work_pct <= 100


def test_decide_takes_the_draw_and_gives_the_limit_of_processors_too(tmp_path):
    site = tmp_path / "site.toml"
    site.write_text(
        '[[meters]]\nname = "m"\nmeasures = "building"\n[[limits]]\nwatts = 1200\nwindow_minutes = 0\n[[nodes]]\n'
        'name = "a"\nidle_watts = 60\nfull_watts = 250\ncpu_min_watts = 60\ncpu_max_watts = 200\nalways_on = true\n'
    )
    line = {"time": MONDAY, "watts": {"m": 1020}, "nodes": {"a": "running"}, "cpu_watts": {"a": 30}}
    answer = json.loads(CliRunner().invoke(decide, ["--site", str(site)], input=json.dumps(line)).output)
    assert 100 < answer["cpu_limit"]["a"] < 180
    assert "gpu_limit" not in answer


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gpu_max_watts": 300}, "add gpus"),
        (CARDS | {"gpu_min_watts": 350}, "is above gpu_max_watts"),
        (CARDS | {"gpu_max_watts": 600}, "give the limit of one card"),
        (CARDS | {"resources": {"gpu": 3}}, "keep only gpus"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        make_site(nodes=[RIG | keys])


def test_a_clock_that_runs_a_year_ahead_leaves_the_load_profile():
    profile = LoadProfile()
    profile.record(MONDAY, 86400, 500)
    profile.record(MONDAY + 365 * 86400, 10, 500)
    assert len(profile.series().between(MONDAY - 86400, MONDAY).starts) == 96
