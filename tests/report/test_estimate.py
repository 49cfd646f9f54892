"""Long loads, of which only some hours are played."""

import numpy as np
import pytest

from tests.report.study import TARIFF
from tests.report.test_commands import run
from tests.tariffs.lab import DAY, SITE, at, csv
from wattherd.report import scenarios
from wattherd.report.costs import CostModel
from wattherd.report.estimate import Estimator, Survey, can_estimate
from wattherd.simulation import Load
from wattherd.site import parse_site
from wattherd.store.recorder import Recorder
from wattherd.store.records import Sample
from wattherd.tariffs.market import Market

START = at("2026-03-16")
"""The clocks change, and a month ends, within three weeks."""
SLOW = SITE.replace("sample_seconds = 60", "sample_seconds = 180")
NIGHT_PRICE = '[[tariff.periods]]\nfrom = "22:00"\nto = "06:00"\nprice_per_kwh = 0.1\n'


def office(days):
    day = np.arange(days * 96) / 96
    hump = np.maximum(0, -np.cos(2 * np.pi * day)) * np.where(day % 7 < 5, 1900, 600)
    return ((1000 + hump) * np.random.default_rng(1).normal(1, 0.04, len(day))).round().tolist()


def test_a_survey_is_exact_where_the_value_is_linear_and_knows_its_error_where_it_is_not():
    dice = np.random.default_rng(1)
    features = dice.random((2, 1000)) ** 4
    survey = Survey(features, np.array([0.5, 0.5]), features[0])
    drawn = [survey.draw() for _ in range(40)]
    linear = np.array([3.0, -1.0]) @ features
    assert survey.fit(linear[drawn].tolist())[:2] == pytest.approx((linear.sum(), 0), abs=1e-6)
    curved = features[0] ** 2 * dice.uniform(0.5, 1.5, 1000)
    total, error, _ = survey.fit(curved[drawn].tolist())
    assert abs(total - curved.sum()) < 2 * error < 0.25 * curved.sum()


@pytest.mark.parametrize(
    "text",
    [
        SLOW + TARIFF,
        SLOW.replace("3000", "2200") + "follow_bill = true\n" + TARIFF,
        SLOW + TARIFF + NIGHT_PRICE + '[[rules]]\nkind = "price"\nbelow = 0.15\n',
        SLOW + 'from = "08:00"\nto = "12:00"\n' + TARIFF + "[[bands]]\nup_to_watts = 2500\nnodes = 3\n",
        SLOW + "rolling = true\n" + TARIFF,
        SLOW.replace("window_minutes = 15", "") + TARIFF,
    ],
    ids=["plain", "follow_bill", "price rule", "hours and bands", "rolling", "breaker"],
)
def test_an_estimate_is_near_the_whole_run(text):
    """The whole run begins knowing nothing, which counts for more in three weeks than in a year."""
    market, watts = Market(parse_site(text), {}), office(21)
    load = Load([START + 900 * n for n in range(len(watts))], watts, START + 21 * DAY)
    whole, estimated = scenarios.simulate_site(market, load), Estimator(market, load).run(market.site, lambda _: None)
    true, got = (CostModel(market, each.outcome).figures(each) for each in (whole, estimated))
    assert (got.work, got.kwh, got.cost) == pytest.approx((true.work, true.kwh, true.cost), rel=0.02)
    assert got.peak_watts == pytest.approx(true.peak_watts, rel=0.03)
    assert estimated.sample.estimate.played_hours < 21 * 24 / 2


def test_hours_that_depend_on_earlier_ones_are_not_sampled():
    cheapest = SITE + TARIFF + NIGHT_PRICE + '[[rules]]\nkind = "cheapest"\nnode_hours = 9\n'
    cases = [(SITE, False, 21), (SITE, False, 20), (SITE, True, 99), (cheapest, False, 99)]
    cases.append((SITE.replace("window_minutes = 15", "window_minutes = 120"), False, 99))
    assert [can_estimate(parse_site(text), jobs, days * DAY) for text, jobs, days in cases] == [True] + [False] * 4


def test_what_was_estimated_is_never_shown_as_played(folder):
    (folder / "load.csv").write_text(csv(office(46), "watts", START, 900))
    report = run("simulate --load load.csv --sweep --report out.html --json", SLOW + TARIFF)
    estimate, trials, page = report["estimate"], report["sweep"]["trials"], (folder / "out.html").read_text()
    assert report["limits"][0]["windows"] == 4 * estimate["played_hours"] < 46 * 24
    assert [trial["figures"] for trial in trials if trial["present"]] == [report["ways"]["wattherd"]]
    assert all(trial["estimate"] for trial in trials)
    said = ("· estimated ·", f"played {estimate['played_hours']:.0f} of the 1,104 hours", "played windows")
    assert [words for words in (*said, "Each limit is estimated") if words not in page] == []
    assert "These figures are estimated" in run("report --load load.csv --no-sweep")
    whole = run("report --load load.csv --no-sweep --whole --json")
    assert (whole["estimate"], whole["work"]) == (None, pytest.approx(report["work"], rel=0.01))


def test_a_limit_that_leaves_nothing_is_estimated_as_no_work(folder):
    (folder / "load.csv").write_text(csv(office(46), "watts", START, 900))
    report = run("report --load load.csv --no-sweep --json", SLOW.replace("3000", "100"))
    assert (report["work"], report["estimate"]["work_error_pct"]) == (0, 0)


@pytest.mark.parametrize(
    "text",
    [SLOW[: SLOW.index("[[limits]]")], SLOW.replace("[site]", "[site]\noffice_max_watts = 3300")],
    ids=["no limit", "guarantee"],
)
def test_a_load_that_begins_and_ends_within_a_window_is_estimated(folder, text):
    (folder / "load.csv").write_text(csv(office(46)[:-3], "watts", START + 420, 900))
    estimated, whole = run("report --load load.csv --no-sweep --json", text), run("simulate --load load.csv --json")
    assert (bool(estimated["estimate"]), estimated["work"]) == (True, pytest.approx(whole["work"], rel=0.02))


def test_a_long_real_period_stays_measured_and_only_its_sweep_is_estimated(folder):
    (folder / "data").mkdir()
    recorder = Recorder(folder / "data")
    samples = [Sample(START + 900 * n, 900, watts, 500, 1000, 2, 3000, 2) for n, watts in enumerate(office(22))]
    recorder.write(samples, parse_site(SLOW))
    recorder.close()
    report = run("report --data data --from 2026-03-16 --to 2026-04-07 --sweep --json", SLOW)
    assert (report["estimate"], report["ways"]["wattherd"]["kwh"]) == (None, 22 * 24 * 0.5)
    assert {bool(trial["estimate"]) for trial in report["sweep"]["trials"]} == {True}
