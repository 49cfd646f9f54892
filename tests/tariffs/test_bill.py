"""Time-of-use prices, demand charges, and their tables in the site file."""

import numpy as np
import pytest

from tests.tariffs.lab import DAY, MONDAY, PRICE_FEED, at, market, site
from wattherd.report.costs import CostModel
from wattherd.report.scenarios import Run
from wattherd.simulation import Outcome
from wattherd.site import SiteError
from wattherd.tariffs import bill
from wattherd.tariffs.market import Market

PERIODS = """
[tariff]
price_per_kwh = 0.3
[[tariff.periods]]
months = [12, 1]
from = "17:00"
to = "19:00"
price_per_kwh = 0.5
[[tariff.periods]]
days = "Mon-Fri"
from = "22:00"
to = "06:00"
price_per_kwh = 0.1
"""


def terms(keys):
    return site(f"[tariff.demand]\nper_kw_month = 10\n{keys}").tariff.demand


@pytest.mark.parametrize(
    ("time", "price"),
    [
        ("2026-03-02 21:59", 0.3),
        ("2026-03-02 22:00", 0.1),
        ("2026-03-07 05:59", 0.1),
        ("2026-03-07 23:00", 0.3),
        ("2026-03-30 22:00", 0.1),
        ("2026-03-31 06:00", 0.3),
        ("2026-01-31 18:00", 0.5),
        ("2026-02-01 18:00", 0.3),
    ],
)
def test_time_of_use_follows_the_wall_clock(time, price):
    assert Market(site(PERIODS), {}).known("price", np.array([at(time)])) == [price]


def test_a_feed_adds_to_the_tariff_and_tomorrow_is_out_at_two():
    whole, tomorrow = market([-0.4] * 72, PERIODS), np.array([MONDAY + 1.5 * DAY])
    assert np.isnan(whole.as_published(at("2026-03-02 13:59")).known("price", tomorrow))
    assert whole.as_published(at("2026-03-02 14:00")).known("price", tomorrow) == pytest.approx(-0.1)


def test_a_ratchet_lasts_for_eleven_more_months():
    peaks = {0: 100.0} | dict.fromkeys(range(1, 13), 50.0)
    assert list(bill.billed_watts(terms("ratchet = 0.8"), peaks).values()) == [100, *[80] * 11, 50]
    assert bill.billed_watts(terms("ratchet = 1\npast_peak_watts = 70"), {5: 50.0}) == {5: 70}


def test_germany_bills_the_years_highest():
    assert bill.billed_watts(terms('peak = "year"'), {10: 5.0, 11: 9.0, 12: 4.0}) == {10: 9, 11: 9, 12: 4}


def test_flanders_bills_the_mean_of_twelve_peaks_with_a_floor():
    flanders = terms('peak = "mean"\nminimum_watts = 2500')
    peaks = {month: bill.month_peak(flanders, [watts]) for month, watts in enumerate([2000] * 11 + [8500])}
    assert bill.billed_watts(flanders, peaks)[11] == 3000


def charge(keys, watts, seconds):
    """For a month, of the load that the cluster alone draws."""
    lab, watts = site(f"[tariff.demand]\n{keys}"), np.array(watts, dtype=float)
    outcome = Outcome(lab, MONDAY, seconds, 0 * watts, watts, watts, watts, 0)
    return CostModel(Market(lab, {}), outcome).figures(Run(outcome)).demand_cost_per_year / 12


def test_norway_bills_a_step_on_the_top_hours_of_three_days():
    hours = [9000, 8000, *[0] * 22, 6000, *[0] * 23, 3000, *[0] * 23]
    assert charge("per_kw_month = 1\nwindow_minutes = 60\ntop_days = 3", hours, 3600) == 6
    steps = ", ".join(f"{{up_to_watts = {w}, per_month = {m}}}" for w, m in ((5000, 100), (7000, 250), (10000, 400)))
    assert charge(f"steps = [{steps}]\nwindow_minutes = 60\ntop_days = 3", hours, 3600) == 150


def test_fixed_and_rolling_windows_bill_differently():
    """The burst lies across the edge of a half hour."""
    load, keys = [100e3, 100e3, 200e3, 200e3, 100e3, 100e3], "per_kw_year = 12\nwindow_minutes = 30\n"
    assert charge(keys, load, 600) == pytest.approx(133.33, abs=0.01)
    assert charge(keys + "rolling = true", load, 600) == pytest.approx(166.67, abs=0.01)


def test_demand_counts_only_in_its_hours():
    assert charge('per_kw_month = 1\nfrom = "08:00"\nto = "20:00"', [9000] * 32 + [2000] * 64, 900) == 2


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[tariff.demand]\nratchet = 0.8", "exactly one"),
        ("[tariff.demand]\nper_kw_month = 1\nratchet = 80", "ratchet"),
        ("[tariff.demand]\nper_kw_mnth = 1", "per_kw_month"),
        ('[tariff]\nprice_per_kwh = "0,25"', "price_per_kwh"),
        ('[[tariff.periods]]\nfrom = "22:00"\nto = "06:00"\nprice_per_kwh = 1', "no period covers"),
        ('[[rules]]\nkind = "price"\nbelow = 1', "needs prices that change"),
        ('[[rules]]\nkind = "cleanest"\nnode_hours = 1', "needs carbon figures"),
        ('[[rules]]\nkind = "solar"\nbelow = 1', "take it out"),
        ('[[feeds]]\ndriver = "octopus"\nregion = "C"', "product"),
        ('[[feeds]]\ndriver = "energy-charts"\nzone = "../x"', "zone"),
        ('[[feeds]]\ndriver = "awattar"\nurl = "file:///x"', "url"),
        (PRICE_FEED.replace('per = "kWh"', ""), "per"),
        (PRICE_FEED * 2, "second source"),
        ("follow_bill = true\n[tariff.demand]\nper_kw_month = 1\nwindow_minutes = 30", "window_minutes = 30"),
    ],
)
def test_a_wrong_table_gets_its_cure(text, fault):
    with pytest.raises(SiteError, match=fault):
        site(text + "\n")
