"""The rules, with the real controller on a virtual clock."""

import json

import numpy as np
import pytest

from tests.tariffs.lab import CARBON_FEED, DAY, HOUR, MONDAY, PRICE_FEED, at, dips, hourly, market, site
from wattherd.control import Orders
from wattherd.report import scenarios
from wattherd.report.job_list import ListedJob
from wattherd.series.intervals import IntervalSeries
from wattherd.simulation import Load
from wattherd.tariffs.market import Market
from wattherd.tariffs.policy import TariffPolicy
from wattherd.tariffs.usage import UsageState, UsageTracker, working_nodes
from wattherd_scheduler.api.engine import Demand

BELOW = '[[rules]]\nkind = "price"\nbelow = 0.2\n'


def play(known, office, start=MONDAY):
    """The nodes' work and the building's watts in each hour."""
    load = Load([start + n * HOUR for n in range(len(office))], office, start + len(office) * HOUR)
    outcome = scenarios.simulate_site(known, load).outcome
    return (series.reshape(-1, 60).mean(axis=1) for series in (outcome.work_rate, outcome.office + outcome.cluster))


def busy_hours(work):
    return np.flatnonzero(work > 1).tolist()


def test_below_a_price_even_a_negative_one():
    work, _ = play(market([0.1, -0.05, -0.01, 0.0, 0.2], BELOW.replace("0.2", "0")), [500] * 5)
    assert (busy_hours(work), work[3:].max() < 0.1) == ([1, 2], True)


def test_below_a_carbon_figure_in_the_rules_hours_only():
    lab = site('[[rules]]\nkind = "carbon"\nbelow = 200\nfrom = "00:00"\nto = "03:00"\n' + CARBON_FEED)
    work, _ = play(Market(lab, {"carbon": hourly([300, 150, 300, 300])}), [500] * 4)
    assert busy_hours(work) == [1, 3]


DEAR = '[tariff]\nprice_per_kwh = 0.1\n[[tariff.periods]]\nfrom = "06:38"\nto = "07:07"\nprice_per_kwh = 0.3\n'
SHUT, OPEN = at("2026-03-02 06:38"), at("2026-03-02 07:07")
FEED_OF_0638 = IntervalSeries.of([(MONDAY, SHUT, 0.1), (SHUT, OPEN, 0.3), (OPEN, MONDAY + DAY, 0.1)])
CHANGES = {
    "a price period": Market(site(DEAR + BELOW), {}),
    "a rule's hours": market([0.3] * 24, BELOW + 'from = "06:38"\nto = "07:07"\n'),
    "a solar rule's hours": Market(site('[[rules]]\nkind = "solar"\nfrom = "06:38"\nto = "07:07"\n'), {}),
    "a feed": Market(site(BELOW + PRICE_FEED), {"price": FEED_OF_0638}),
}


@pytest.mark.parametrize("known", CHANGES.values(), ids=CHANGES)
def test_a_change_counts_to_the_minute_and_is_announced_an_hour_ahead(known):
    policy, capped, announced = TariffPolicy(known.site), [], []
    for now in range(int(SHUT) - 2 * HOUR, int(SHUT) + HOUR, 60):
        policy.usage.record(now, 500, 0)
        orders = policy.orders(now, known)
        capped += [now] * len(orders.caps)
        announced += [(now, start, cap.watts) for start, cap in orders.planned_caps]
    assert capped == list(range(int(SHUT), int(OPEN), 60))
    assert announced == [(now, SHUT, 0) for now in range(int(SHUT) - HOUR, int(SHUT), 60)]


def test_no_work_is_done_after_a_dear_period_begins():
    load = Load([MONDAY + 6 * HOUR], [500], OPEN)
    outcome = scenarios.simulate_site(CHANGES["a price period"], load).outcome
    minutes = scenarios.times_of(outcome)[outcome.work_rate > 0]
    assert SHUT - 180 <= minutes.max() < SHUT


def test_a_price_that_is_only_forecast_stops_no_node_early():
    known = market(dips({23}, days=2), BELOW, MONDAY - 2 * DAY)
    assert TariffPolicy(known.site).orders(MONDAY - 600, known) == Orders()


def test_the_limit_wins_in_a_cheap_hour():
    work, building = play(market([-1.0] * 3, BELOW), [2500] * 3)
    assert (work.max() <= 2, work.min() > 1, building.max() <= 3000.5) == (True, True, True)


def test_a_price_that_is_not_known_holds_nothing_back():
    work, _ = play(market([0.3] * 48, BELOW, MONDAY - 47 * HOUR), [500] * 3)
    assert busy_hours(work) == [1, 2]


def test_the_reason_says_why_and_until_when():
    known = market(dips({13}), '[tariff]\ncurrency = "EUR"\n' + BELOW)
    (cap,) = TariffPolicy(known.site).orders(MONDAY, known).caps
    assert cap == (0, "the price is 0.3 EUR/kWh, and the nodes run only below 0.2 EUR/kWh (next at about 13:00 CET)")


@pytest.mark.parametrize("rule", ['[[rules]]\nkind = "solar"\n', BELOW + "or_solar = true\n"])
def test_solar_surplus_is_used_and_little_is_bought(rule):
    work, building = play(market([0.3] * 6, rule), [400, -500, -500, -2000, 400, 400])
    assert work[[0, 2, 3, 5]] == pytest.approx([0, 2, 4, 0], abs=0.35)
    assert building[2] <= 1


@pytest.mark.parametrize(("day", "hours"), [("2026-03-02", 24), ("2026-03-29", 23), ("2026-10-25", 25)])
def test_node_hours_go_to_the_cheapest_hours_of_a_day_of_any_length(day, hours):
    prices = [0.3] * hours
    prices[2], prices[3], prices[-1], prices[9] = 0.1, -0.1, 0.05, 0.2
    known = market(prices, '[[rules]]\nkind = "cheapest"\nnode_hours = 11\n', at(day))
    work, _ = play(known, [500] * hours, at(day))
    assert busy_hours(work) == [2, 3, hours - 1]
    assert work.sum() == pytest.approx(11, abs=0.6)


def test_node_hours_in_the_cleanest_hours_begin_anew_each_day():
    lab = site('[[rules]]\nkind = "cleanest"\nnode_hours = 3.5\n' + CARBON_FEED)
    work, _ = play(Market(lab, {"carbon": hourly(dips({2}, 2, 90, 300))}), [500] * 28)
    assert busy_hours(work) == [2, 26]


def test_idle_nodes_use_no_node_hours():
    assert working_nodes({"a": 1.0, "b": 0.5}, Demand(busy={"b": 0.5})) == 0.25


def test_a_simulated_job_on_half_a_node_uses_half_the_node_hours():
    known = market([0.1] * 24, '[[rules]]\nkind = "cheapest"\nnode_hours = 1\n')
    run = scenarios.simulate_site(known, Load([MONDAY], [500], MONDAY + 3 * HOUR), [ListedJob(MONDAY, 1.8 * HOUR, 1)])
    assert run.waits.finished == 1


@pytest.mark.parametrize(("start", "first_day"), [("2026-03-31 18:00", 1), ("2026-03-14 18:00", 15)])
def test_a_limit_follows_the_bill_until_the_next_one_begins(start, first_day):
    lab = site(f"follow_bill = true\n[tariff.demand]\nper_kw_month = 10\nfirst_day = {first_day}\n")
    _, building = play(Market(lab, {}), [2500, 2500, 3500, *[2500] * 6], at(start))
    assert building[[1, 4, 5]] == pytest.approx([3000, 3500, 3500], abs=150)
    assert (building[:6].max() <= 3520, building[6:].max() <= 3001) == (True, True)


def hear(usage, start, minutes, watts):
    for minute in range(minutes + 1):
        usage.record(start + 60 * minute, watts, 2.0)


def test_only_what_was_measured_counts_as_billed():
    usage = UsageTracker(site("follow_bill = true\n"))
    hear(usage, MONDAY + 600, 5, 9000)
    assert usage.free_peak_watts == 3000
    hear(usage, MONDAY + HOUR, 30, None)
    assert usage.free_peak_watts == 3000


def test_with_three_top_days_the_third_is_free():
    usage = UsageTracker(site("follow_bill = true\n[tariff.demand]\nper_kw_month = 1\ntop_days = 3\n"))
    free = []
    for day, watts in enumerate([9000, 6000, 4000]):
        hear(usage, MONDAY + day * DAY, 15, watts)
        free.append(usage.free_peak_watts)
    assert free == [0, 0, 4000]


def test_a_restart_remembers_the_peak_and_the_days_node_hours():
    lab = site("follow_bill = true\n")
    before = UsageTracker(lab)
    hear(before, MONDAY, 30, 4000)
    memory = UsageState.model_validate(json.loads(json.dumps(before.dump_state().model_dump())))
    after, other_bill = (
        UsageTracker(lab, memory),
        UsageTracker(site("[tariff.demand]\nper_kw_month = 1\nwindow_minutes = 60"), memory),
    )
    for usage in (after, other_bill):
        usage.record(MONDAY + HOUR, 100, 0)
    assert (after.free_peak_watts, after.node_hours, other_bill.free_peak_watts) == (4000, pytest.approx(1), 0)


def test_the_released_rules_file_opens_whole():
    day = int(at("2026-03-02 12:00") // DAY)
    stored = {
        "day": day,
        "node_hours": 1.5,
        "quarters": [[1969300, 405000.0, 900.0]],
        "terms": [15.0, [0, 1, 2, 3, 4, 5, 6], 0, 1440, []],
        "day_peaks": [[day, 4000.0]],
        "window": [1772449200.0, 1772450100.0, 9.0],
    }
    state = UsageState.model_validate(stored)
    assert state.model_dump(mode="json") == stored
    usage = UsageTracker(site("follow_bill = true\n"), state)
    assert usage.dump_state().model_dump(mode="json") == stored | {"quarters": []}
