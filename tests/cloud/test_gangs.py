"""Jobs on several instances, with the planner on a virtual clock."""

import itertools
import json
import math
import random
import statistics

import pytest
from click.testing import CliRunner

from tests.cloud.test_advise import PRICES
from tests.cloud.world import HOME, HOUR, Job, World, offer, pool
from wattherd.cli.cloud import advise
from wattherd.cloud.estimates import JobTimes, checkpoint_interval, estimate
from wattherd.cloud.lifecycle import Ec2Error, ListedInstance
from wattherd.cloud.state import CloudStore

SPOT, DEARER, FULL = offer("spot", 0.3), offer("spot", 0.4, "eu-west-1b"), offer("on-demand", 1.0)


def first_is_revoked_at(moment):
    ends = itertools.chain([moment], itertools.repeat(math.inf))
    return lambda offer, now: next(ends)


def launches(world):
    return [(count, offer) for count, (_, offer) in zip(world.counts, world.launches, strict=True)]


def test_a_gang_is_launched_whole_where_there_is_capacity_for_all_and_pays_for_all():
    gang, small = Job(HOUR, width=4), Job(HOUR, owner="bob")
    world = World([gang, small], [SPOT, DEARER], pool(max_instances=5))
    world.capacity = lambda offer: 3 if offer == SPOT else 4
    assert launches(world.run()) == [(1, SPOT), (4, DEARER)]
    assert world.lifecycle.state.ledger.jobs["1"].usd == pytest.approx(4 * 0.4 * (gang.ended + 60) / HOUR, rel=0.01)


def test_a_gang_is_told_what_it_waits_for():
    world = World([Job(HOUR, width=3), Job(HOUR, width=5)], [SPOT], pool()).run(30)
    assert world.planner.why == {
        "1": "cloud[1-3] are starting (c5.large spot in eu-west-1a)",
        "2": "it needs 5 instances, more than any pool's max_instances",
    }


def test_money_for_only_some_of_a_gang_launches_none():
    world = World([Job(HOUR, width=4)], [FULL], pool(markets="on-demand", max_usd_per_day=1.5)).run(600)
    assert (world.tries, world.planner.why["1"]) == ([], "cloud is at its cap of $1.50 a day")


@pytest.mark.parametrize("notice", [120.0, 0.0])
@pytest.mark.parametrize("most", [4, 8])
def test_a_revoked_instance_is_replaced_in_its_zone_and_the_others_are_kept(notice, most):
    job = Job(HOUR, width=4)
    world = World([job], [SPOT, DEARER], pool(max_instances=most), first_is_revoked_at(1800), notice=notice).run()
    assert launches(world) == [(4, SPOT), (1, SPOT)]
    rate_by_then = 0.05
    assert job.lost <= (0 if notice else checkpoint_interval(5, 4 * rate_by_then) + 30)
    assert world.launches[1][0] == (1800 - notice if most == 8 else 1800)


@pytest.mark.parametrize(
    ("keys", "then"),
    [
        ({}, [(4, DEARER)]),
        ({"on_demand_after_seconds": 0.0}, [(1, FULL)]),
        ({"on_demand_after_seconds": 0.0, "max_instances": 8}, [(4, DEARER)]),
    ],
)
def test_with_no_replacement_on_spot_the_gang_changes_zone_or_takes_one_on_demand(keys, then):
    job = Job(HOUR, width=4)
    world = World([job], [SPOT, DEARER, FULL], pool(**keys), first_is_revoked_at(1800))
    world.run(60).capacity = lambda offer: 0 if offer == SPOT else 4
    assert (launches(world.run())[1:], job.lost) == (then, 0)


def test_a_gang_gives_its_on_demand_instance_up_when_spot_is_back():
    job = Job(3 * HOUR, width=4)
    world = World([job], [SPOT, FULL], pool(max_instances=5, on_demand_after_seconds=0.0), first_is_revoked_at(1800))
    world.run(60).capacity = lambda offer: 0 if offer == SPOT and world.now < HOUR else 4
    world.run(1.5 * HOUR)
    assert (launches(world)[1:], job.lost) == ([(1, FULL), (1, SPOT)], 0)
    assert [machine.offer for machine in world.machines.values()] == [SPOT] * 4


def test_what_is_left_of_a_gang_is_ended_when_no_replacement_can_be_had():
    world = World([Job(HOUR, width=4)], [SPOT], pool(), first_is_revoked_at(60))
    world.run(30).capacity = lambda offer: 0
    assert (world.run(180).machines, world.lifecycle.state.instances) == ({}, {})


def test_small_jobs_do_not_starve_a_gang_at_the_cap():
    early, gang, late = [Job(600.0 * n) for n in range(1, 5)], Job(HOUR, width=4), [Job(1000.0) for _ in range(20)]
    world = World([*early, gang, *late], [SPOT], pool()).run()
    assert (gang.ended < 2400 + HOUR + 600, world.most_machines) == (True, 4)


def test_a_gang_with_a_deadline_takes_the_place_of_jobs_that_have_none():
    others, gang = [Job(9 * HOUR, owner="bob") for _ in range(4)], Job(HOUR, deadline=3 * HOUR, width=3)
    world = World(others, [SPOT, FULL], pool()).run(600)
    world.jobs["9"] = gang
    world.run(3 * HOUR)
    assert (gang.ended <= gang.deadline, world.most_machines, sum(job.lost for job in others)) == (True, 4, 0)


def test_a_gang_comes_home_as_one():
    job = Job(2 * HOUR, width=4)
    world = World([job], [SPOT], pool(), home=lambda now: float(now > HOUR)).run(HOUR + 300)
    assert (job.node, job.lost, world.machines) == (HOME, 0, {})


@pytest.mark.parametrize("seed", range(12))
def test_a_gangs_deadline_is_met_whatever_spot_does(seed):
    chance = random.Random(seed)
    job = Job(2 * HOUR, deadline=chance.uniform(2.2, 4) * HOUR, width=4)

    def revoked_at(offer, now):
        return now if chance.random() < 0.1 else now + chance.expovariate(1 / HOUR)

    most, notice = chance.choice([4, 5, 8]), chance.choice([0.0, 120.0])
    world = World([job], [SPOT, DEARER, FULL], pool(max_instances=most), revoked_at, notice=notice).run(step=60)
    assert (job.ended <= job.deadline, world.most_machines <= most) == (True, True)


def test_a_launch_that_is_unanswered_and_half_listed_is_asked_for_again_and_not_doubled(tmp_path):
    world = World([Job(HOUR, width=4)], [FULL], pool(markets="on-demand", max_instances=8))
    (first,) = world._plan().launch
    world.lifecycle.launch_failed(first.token, Ec2Error("unknown", "timed out"), 0)
    CloudStore(tmp_path).save(world.lifecycle.state)
    world.start_host(CloudStore(tmp_path).load(0))
    world.lifecycle.listed(first.place, [ListedInstance("i-2", f"{first.token}-2", zone="eu-west-1c")], 5)
    world.now = 11
    assert [instance.launch for instance in world._plan().launch] == [first.launch]
    assert [instance.zone for instance in world.lifecycle.state.instances.values()] == ["eu-west-1c"] * 4


def test_the_estimate_for_a_gang_is_what_the_planner_spends():
    chance, risky = random.Random(1), offer("spot", 0.3, rate=0.5)

    def spent():
        rules = pool(markets="spot", idle_seconds=0.0)
        return World(
            [Job(HOUR, width=4)], [risky], rules, lambda _, now: now + chance.expovariate(0.5 / HOUR), notice=0
        )

    foreseen = estimate(JobTimes(HOUR, 5.0, 125.0, width=4), risky).usd
    assert statistics.mean(spent().run().usd for _ in range(12)) == pytest.approx(foreseen, rel=0.06)


def test_advise_counts_every_instance_and_all_their_revocations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WATTHERD_SITE", raising=False)
    (tmp_path / "prices.csv").write_text(PRICES)

    def best(*words):
        done = CliRunner().invoke(advise, ["--json", "--prices", "prices.csv", "-c", "4", "-t", "6h", *words])
        return json.loads(done.stdout)["choices"][0]

    one, four = best("--revocations", "2"), best("--revocations", "0.5", "--nodes", "4")
    assert [four[key] for key in ("seconds", "usd", "on_demand_usd")] == pytest.approx(
        [one["seconds"], 4 * one["usd"], 4 * one["on_demand_usd"]]
    )
    assert (best()["type"], best("--nodes", "4")["type"]) == ("c5.xlarge", "c6g.xlarge")
