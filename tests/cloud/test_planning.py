"""The planner on a virtual clock."""

import math
import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cloud.world import HOME, HOUR, Job, World, offer, pool
from wattherd.cloud.estimates import checkpoint_interval
from wattherd.cloud.lifecycle import Ec2Error
from wattherd.cloud.offers import InstanceType
from wattherd.cloud.service import pool_alarms
from wattherd.cloud.state import CloudStore

SPOT, DEARER, FULL = offer("spot", 0.3), offer("spot", 0.4, "eu-west-1b"), offer("on-demand", 1.0)
DAY = 24 * HOUR


def no_spot(offer, now):
    return now


def markets(world):
    return [offer.market for _, offer in world.launches]


def test_a_job_waits_a_while_for_the_building_takes_the_cheapest_spot_and_comes_home():
    job = Job(4 * HOUR)
    world = World([job], [FULL, DEARER, SPOT], pool(), home=lambda now: float(now > HOUR)).run()
    assert world.launches == [(120, SPOT)]
    assert world.seconds[HOME] > 3 * HOUR
    assert job.lost == 0
    assert world.lifecycle.state.ledger.jobs["1"].usd == pytest.approx(world.usd)
    assert world.lifecycle.state.ledger.jobs["1"].saved_usd == pytest.approx(world.usd / 0.3 * 0.7)


def test_a_job_that_crawls_at_home_goes_out_and_one_that_cannot_move_stays():
    for movable, launches in ((True, 1), (False, 0)):
        job = Job(HOUR, movable=movable)
        world = World([job], [SPOT], pool(), home=lambda now: 0.05).run(step=120)
        assert (len(world.launches), job.lost) == (launches, 0)


def test_with_no_deadline_on_demand_is_used_only_where_the_pool_says_so():
    assert not World([Job(HOUR)], [SPOT, FULL], pool(), no_spot).run(3 * HOUR).launches
    world = World([Job(HOUR)], [SPOT, FULL], pool(on_demand_after_seconds=600.0), no_spot).run()
    assert world.launches == [(600, FULL)]
    assert World([Job(HOUR)], [FULL], pool(markets="on-demand")).run().launches == [(0, FULL)]


def test_a_notice_loses_no_work_and_the_next_instance_is_launched_at_once():
    job = Job(2 * HOUR)
    world = World([job], [SPOT, DEARER], pool(), lambda offer, now: HOUR if offer == SPOT else math.inf).run()
    assert (world.launches, job.lost) == ([(0, SPOT), (HOUR - 120, DEARER)], 0)


@pytest.mark.parametrize(("cost", "rate"), [(1.0, 2.0), (5.0, 0.5), (60.0, 0.5)])
def test_a_loss_with_no_notice_costs_at_most_one_interval(cost, rate):
    for moment in (1000, 2345, 5000):
        job, ends = Job(2 * HOUR, checkpoint_cost=cost), iter([moment, math.inf])
        world = World([job], [offer("spot", 0.3, rate=rate)], pool(), lambda *_, e=ends: next(e), notice=0).run()
        learnt = rate * 2 / (2 + moment / HOUR)
        assert world.revocations == 1
        assert job.lost <= checkpoint_interval(cost, learnt) + 30


def test_a_zone_that_keeps_revoking_is_left_for_a_dearer_one():
    job = Job(10 * HOUR, movable=False)
    world = World([job], [SPOT, DEARER], pool(), lambda offer, now: now + (900 if offer == SPOT else math.inf))
    assert [offer for _, offer in world.run(step=300).launches] == [SPOT, DEARER]


def test_each_launch_follows_the_prices_and_one_over_the_cap_ends_the_instance():
    job = Job(2 * HOUR)
    world = World([job], [SPOT, DEARER], pool(max_usd_per_hour=0.5)).run(HOUR)
    world.offers = [SPOT._replace(usd_per_hour=0.6), DEARER]
    assert [offer.zone for _, offer in world.run().launches] == [SPOT.zone, DEARER.zone]
    assert job.lost == 0


def test_a_faster_type_is_taken_where_the_whole_job_costs_less_on_it():
    fast = offer("spot", 0.45, type="c7g.large", speed=2.0)
    assert World([Job(HOUR)], [SPOT, fast], pool()).run().launches == [(0, fast)]


def test_one_persons_jobs_share_an_instance_and_two_peoples_do_not():
    large = offer("spot", 0.3, kind=InstanceType(4, 8192, "x86_64"))
    world = World([Job(HOUR), Job(HOUR), Job(HOUR, owner="bob")], [large], pool()).run()
    bills = world.lifecycle.state.ledger.jobs
    assert len(world.launches) == 2
    assert [bills[id].usd / world.usd for id in "123"] == pytest.approx([0.25, 0.25, 0.5])


def test_the_cap_on_instances_holds_and_an_instance_passes_to_the_next_job():
    jobs = [Job(600) for _ in range(5)]
    world = World(jobs, [SPOT], pool(max_instances=2)).run()
    assert (world.most_machines, len(world.launches)) == (2, 2)
    assert all(job.ended for job in jobs)


@pytest.mark.parametrize(("caps", "most"), [({"max_usd_per_day": 1.0}, 3.0), ({"max_usd_per_month": 2.0}, 2.0)])
def test_money_caps_hold_across_restarts_and_lose_no_work(caps, most, tmp_path):
    job = Job(100 * HOUR)
    world = World([job], [SPOT], pool(**caps))
    for _ in range(36):
        world.run(2 * HOUR, step=120)
        assert CloudStore(tmp_path).save(world.lifecycle.state)
        world.start_host(CloudStore(tmp_path).load(world.now))
    world.run(1)
    days = world.lifecycle.state.ledger.days["cloud"]
    assert 0.85 * most < world.usd <= most
    assert all(bill.usd <= caps.get("max_usd_per_day", most) for bill in days.values())
    assert date(1970, 1, 1) in days
    assert job.lost == 0


def test_a_job_is_told_of_the_cap_that_holds_it_back():
    world = World([Job(HOUR)], [SPOT], pool(max_usd_per_day=0.05)).run(600)
    assert (world.launches, world.planner.why) == ([], {"1": "cloud is at its cap of $0.050 a day"})
    (alarm,) = pool_alarms(world.lifecycle, world.planner.capped_jobs, world.now)
    assert alarm == ("cloud-cap:cloud", "cloud is at its cap of $0.050 a day, and holds back 1 job.")


def test_only_the_daily_and_monthly_caps_raise_the_alarm():
    world = World([Job(HOUR)], [SPOT], pool(max_usd_per_hour=0.01)).run(600)
    assert "over the cap of $0.010" in world.planner.why["1"]
    assert not world.planner.capped_jobs


def test_no_capacity_leads_to_the_next_choice_and_a_quota_to_the_next_region():
    abroad = offer("spot", 0.5, "us-east-1a")
    for kind, tried in (("capacity", [SPOT, DEARER]), ("quota", [SPOT, abroad]), ("throttled", [SPOT, abroad])):

        def refuse(offer, now, kind=kind):
            return Ec2Error(kind, "no") if offer == SPOT else None

        world = World([Job(HOUR)], [SPOT, DEARER, abroad], pool(regions=["eu-west-1", "us-east-1"]), refuse=refuse)
        assert world.run().tries == [(0, each) for each in tried]


def test_throttling_is_met_with_longer_and_longer_pauses():
    world = World([Job(HOUR)], [SPOT], pool(), refuse=lambda *_: Ec2Error("throttled", "slow down")).run(130, step=1)
    assert [time for time, _ in world.tries] == [0, 2, 6, 14, 30, 62, 126]


def test_a_deadline_uses_the_building_first():
    job = Job(4 * HOUR, DAY)
    world = World([job], [SPOT, FULL], pool(), home=lambda now: float(now > 10 * HOUR)).run(step=300)
    assert (world.launches, job.ended <= DAY) == ([], True)


def test_a_near_deadline_still_gives_the_building_time_to_start_a_node():
    for movable, home_from in ((True, 90), (False, 0.5 * HOUR)):
        job = Job(2 * HOUR, 3 * HOUR, movable)
        world = World([job], [SPOT, FULL], pool(), home=lambda now, start=home_from: float(now >= start)).run(step=60)
        assert (world.launches, job.ended <= job.deadline) == ([], True)


def test_a_deadline_then_uses_spot_and_on_demand_only_at_the_last():
    job = Job(4 * HOUR, DAY)
    world = World([job], [SPOT, FULL], pool(), home=lambda now: 0.0).run(step=120)
    assert (markets(world), job.ended <= DAY) == (["spot"], True)
    job = Job(4 * HOUR, DAY)
    world = World([job], [SPOT, FULL], pool(), no_spot, home=lambda now: 0.0).run(step=120)
    assert (markets(world), job.ended <= DAY) == (["on-demand"], True)
    assert world.launches[0][0] > 19.5 * HOUR


def test_a_job_too_slow_at_home_goes_out_until_home_can_finish_it():
    job = Job(8 * HOUR, 12 * HOUR)
    world = World([job], [SPOT, FULL], pool(), home=lambda now: 0.5).run(step=120)
    assert (markets(world), job.ended <= job.deadline) == (["spot"], True)
    assert world.seconds[HOME] > 6 * HOUR


def test_a_job_that_cannot_checkpoint_takes_spot_only_with_time_to_start_again():
    for deadline, wanted in ((3 * HOUR, ["on-demand"]), (4.5 * HOUR, ["spot", "on-demand"])):
        job = Job(2 * HOUR, deadline, movable=False)
        world = World([job], [SPOT, FULL], pool(), lambda offer, now: 2 * HOUR).run()
        assert (markets(world), job.ended <= deadline) == (wanted, True)


def test_a_deadline_takes_a_faster_type_where_the_cheapest_is_too_slow():
    fast, job = offer("on-demand", 3.0, type="c7g.large", speed=2.0), Job(4 * HOUR, 3 * HOUR)
    assert [offer for _, offer in World([job], [SPOT, FULL, fast], pool()).run().launches] == [fast]
    assert job.ended <= job.deadline


def test_deadlines_take_turns_at_the_cap_and_go_before_a_job_with_none():
    jobs = [Job(20 * HOUR), Job(2 * HOUR, 6 * HOUR, owner="bob"), Job(2 * HOUR, 6 * HOUR, owner="cat")]
    World(jobs, [SPOT, FULL], pool(max_instances=1), home=lambda now: 0.0).run(step=60)
    assert [job.ended <= 6 * HOUR for job in jobs] == [False, True, True]
    assert [job.lost for job in jobs] == [0, 0, 0]


def test_spot_is_the_last_resort_where_on_demand_cannot_be_had():
    job = Job(2 * HOUR, 3 * HOUR, movable=False)
    world = World([job], [SPOT, FULL], pool(max_usd_per_hour=0.5)).run(step=120)
    assert (markets(world), job.ended <= job.deadline) == (["spot"], True)


def test_a_deadline_that_has_slipped_out_of_reach_is_said_to_have():
    world = World([Job(2 * HOUR, 3 * HOUR)], [FULL], pool(), refuse=lambda *_: Ec2Error("capacity", "none"))
    assert "its deadline can no longer be met" in world.run(1.5 * HOUR).planner.why["1"]


@settings(max_examples=15)
@given(st.integers(), st.floats(1.1, 3), st.booleans(), st.sampled_from([0.0, 120.0]), st.booleans())
def test_a_feasible_deadline_is_met_whatever_spot_and_the_building_do(seed, room, movable, notice, has_home):
    chance = random.Random(seed)
    speeds = [chance.choice([0.0, 0.0, 0.3, 1.0]) for _ in range(100)]
    job = Job(2 * HOUR, 2 * HOUR * room, movable)
    home = (lambda now: speeds[int(now / 1200)]) if has_home and movable else None

    def life(offer, now):
        return now + chance.choice([0, chance.expovariate(1 / 1800)])

    world = World([job], [SPOT, DEARER, FULL], pool(), life, home, notice).run(step=60)
    assert job.ended <= job.deadline
    assert not world.machines
