"""The running totals."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wattherd.store.records import Sample
from wattherd.store.totals import Totals

WATTS = st.floats(-1e6, 1e6)
FIGURE = st.floats(-2, 2) | st.just(math.nan)


def hour(office, cluster):
    return Sample(0, 3600, office, cluster, cluster, work=2)


def test_the_cluster_pays_for_what_is_bought_and_forgoes_the_export_of_the_rest():
    totals = Totals().plus(hour(-1000, 3000), price=0.3, export_price=0.1, carbon=400)
    assert (totals.cluster_joules, totals.import_joules, totals.export_joules) == (3 * 3.6e6, 2 * 3.6e6, 0)
    assert (totals.cost, totals.co2_grams, totals.work_seconds) == pytest.approx((0.7, 800, 7200))


def test_negative_and_unknown_prices_are_counted_apart():
    totals = Totals().plus(hour(0, 1000), -0.05, 0, math.nan).plus(hour(-3000, 2000), math.nan, 0.1, 400)
    assert (totals.cost, totals.credit, totals.co2_grams) == pytest.approx((0, 0.05, 0))
    assert (totals.unpriced_joules, totals.export_joules) == (2 * 3.6e6, 3.6e6)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(WATTS, WATTS, FIGURE, FIGURE)
def test_no_total_ever_goes_down(office, cluster, price, carbon):
    before = Totals().plus(hour(100, 100), 0.3, 0, 400)
    after = before.plus(hour(office, cluster), price, -0.1, carbon)
    assert all(getattr(after, key) >= value for key, value in before)
