"""Jobs with a deadline."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tariffs.lab import CARBON_FEED, DAY, HOUR, MONDAY, PRICE_FEED, dips, hourly, market, site
from wattherd.control.profile import LoadProfile
from wattherd.report import scenarios
from wattherd.report.job_list import ListedJob
from wattherd.simulation import Load, summarise
from wattherd.tariffs.market import Market
from wattherd.tariffs.planner import smooth_start_costs
from wattherd.tariffs.policy import TariffPolicy
from wattherd_scheduler.api.engine import DeadlineJob


def job(hours, due, tasks=8, id="1", running=0, pausable=True, task_hours=0):
    return DeadlineJob(id, MONDAY + due * HOUR, 1, tasks, running, hours * tasks * HOUR, pausable, task_hours * HOUR)


def rations(known, *jobs, hour=0, office=lambda hour: 500, days=0, other_cores=0):
    """After so many days of that office."""
    policy = TariffPolicy(known.site)
    first = int(MONDAY // 900) - 96 * days
    quarters = [[first + n, 900 * office(n // 4 % 24), 900] for n in range(96 * days + 4 * hour)]
    policy.use_profile(LoadProfile(quarters))
    policy.usage.office = office(hour)
    return policy.concurrency_limits(MONDAY + hour * HOUR, known, jobs, other_cores)


def test_a_job_waits_for_the_cheap_hours_and_says_so():
    known = market(dips({13, 14}))
    assert rations(known, job(1, 20)) == {"1": (0, "planned for 13:00 CET, as power is cheaper then; due by 20:00 CET")}
    assert rations(known, job(1, 20), hour=13)["1"].tasks is None


def test_carbon_is_planned_for_where_the_tariff_says_so():
    lab = site('[tariff]\nplan_for = "carbon"\n' + PRICE_FEED + CARBON_FEED)
    known = Market(lab, {"price": hourly(dips({0, 1})), "carbon": hourly(dips({5, 6}, 1, 90, 300))})
    assert "05:00 CET, as power is cleaner" in rations(known, job(1, 20))["1"].why


@pytest.mark.parametrize("known", [Market(site(), {}), market([]), market([0.2] * 24)], ids=["no feed", "dead", "flat"])
def test_with_nothing_to_gain_a_job_runs_at_once(known):
    assert rations(known, job(1, 20))["1"].tasks is None


@pytest.mark.parametrize("late", [job(9.5, 10), job(1, -3), job(0, 20), job(1, 20, 1, running=1, pausable=False)])
def test_a_job_that_cannot_wait_does_not(late):
    assert rations(market(dips({8, 9})), late)["1"].tasks is None


def test_the_forecast_office_load_is_planned_around():
    known = market([0.3] * 3 + [0.2] * 2 + [0.3] * 7 + [0.1] * 2 + [0.3] * 10)
    assert "12:00" in rations(known, job(1, 23), days=8)["1"].why
    assert "03:00" in rations(known, job(1, 23), days=8, office=lambda hour: 3000 if 8 <= hour < 18 else 500)["1"].why


def test_solar_surplus_is_the_cheapest_power():
    sunny = rations(market(dips({3, 4})), job(1, 23), days=8, office=lambda hour: -2000 if 11 <= hour < 14 else 500)
    assert "11:00" in sunny["1"].why


def test_jobs_share_the_cheap_hours_by_deadline():
    known = market([0.3] * 2 + [0.1] + [0.3] * 5 + [0.2] * 2 + [0.3] * 14)
    both = rations(known, job(1, 22, id="later"), job(1, 6, id="sooner"))
    assert ("02:00" in both["sooner"].why, "08:00" in both["later"].why) == (True, True)


def test_work_without_a_deadline_leaves_no_room_to_wait_for():
    assert rations(market(dips({13, 14})), job(1, 20), other_cores=8)["1"].tasks is None


def test_a_job_that_cannot_pause_gets_an_unbroken_stretch():
    known = market([0.3, 0.0, 0.9, 0.3, 0.15, 0.15, 0.15] + [0.3] * 17)
    assert "04:00" in rations(known, job(3, 20, 1, pausable=False, task_hours=3))["1"].why


def test_long_tasks_that_take_turns_begin_in_time():
    """Nine tasks of four hours on eight cores take eight hours."""
    assert rations(market(dips(range(3, 9))), job(4, 9, 9, task_hours=4), days=8)["1"].tasks == 8


def test_a_dip_that_is_not_worth_a_stop_is_run_through():
    prices = [0.101, 0.1] + [0.3] * 22
    assert rations(market(prices), job(0.5, 20, running=8))["1"].tasks is None


def test_tomorrows_prices_are_forecast_from_earlier_days():
    known = market(dips({3, 4}, 8), start=MONDAY - 7 * DAY)
    assert "Tue 03:00" in rations(known, job(1, 34), hour=10)["1"].why


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=7), st.integers(0, 30), st.booleans(), st.integers(-20, 20))
def test_the_lowest_smoothed_slots_are_the_best_smooth_start_costs_counted(prices, start_cost, running, worth):
    def cost(chosen):
        starts = sum(now > before for before, now in itertools.pairwise([running, *chosen]))
        return np.dot(chosen, np.array(prices) - worth - 0.01) + start_cost * starts

    best = min(map(cost, itertools.product([0, 1], repeat=len(prices))))
    assert cost(
        (smooth_start_costs(np.array(prices, float), start_cost, running) < worth + 0.01).tolist()
    ) == pytest.approx(best)


def test_the_plan_changes_when_the_office_takes_the_room_and_the_limit_wins():
    """The office fills the cheapest hours, which it did not on the day before."""
    prices = [0.3] * 26 + [0.1] * 2 + [0.3] * 4 + [0.2] * 3 + [0.3] * 5
    office = [3000 if hour in (26, 27) else 500 for hour in range(40)]
    load = Load([MONDAY + n * HOUR for n in range(40)], office, MONDAY + 40 * HOUR)
    run = scenarios.simulate_site(market(prices), load, [ListedJob(MONDAY + DAY, 1.5 * HOUR, 8, MONDAY + 39 * HOUR)])
    work = run.outcome.work_rate.reshape(-1, 60).mean(axis=1)[26:]
    assert (run.waits.finished, run.waits.late) == (1, 0)
    assert work[6:9].sum() > 0.95 * work.sum()
    assert work[:2].sum() == 0
    assert summarise(run.outcome).limits[0].windows_over <= 1, "only the stops at the office's jump go over"
