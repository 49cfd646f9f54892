"""The bill's window, hours and month, and what `check` says where the limits differ from them."""

from datetime import date

import pytest

from tests.tariffs.lab import SITE, site
from wattherd.check.advice import site_warnings
from wattherd.site import parse_site
from wattherd.tariffs.peaks import PeakRule

DEMAND = "[tariff.demand]\nper_kw_month = 10\n"
DAYTIME = 'days = "Mon-Fri"\nfrom = "08:00"\nto = "20:00"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SITE, "15-minute mean"),
        (SITE.replace("window_minutes = 15", ""), "reading"),
        (SITE + DEMAND + "window_minutes = 30\nrolling = true", "rolling 30-minute mean"),
        (SITE + DEMAND + DAYTIME + "months = [6, 7]", "15-minute mean (Mon-Fri from 08:00 to 20:00 in Jun, Jul)"),
    ],
)
def test_peaks_are_the_bills_or_else_on_the_main_limits_window(text, words):
    assert PeakRule.of(parse_site(text)).words == words


def test_a_bills_month_begins_on_its_first_day():
    rule = PeakRule.of(site(DEMAND + "first_day = 15"))
    assert rule.month_around(date(2026, 1, 14)) == (date(2025, 12, 15), date(2026, 1, 15))
    assert rule.month_around(date(2026, 2, 15)) == (date(2026, 2, 15), date(2026, 3, 15))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (DEMAND, None),
        (DAYTIME + DEMAND + DAYTIME, None),
        ("[[limits]]\nwatts = 15000\n" + DEMAND + "window_minutes = 5", "billed peak can exceed it"),
        (DEMAND + "rolling = true", "write window_minutes = 15 and rolling = true"),
        (DEMAND + "window_minutes = 30", "holds work back"),
        (DAYTIME + DEMAND, "counts peaks at all hours"),
    ],
)
def test_check_warns_where_the_limits_and_the_bill_differ(text, warning):
    about_bill = [each for each in site_warnings(site(text)) if each.startswith("The bill")]
    assert [warning in each for each in about_bill] == ([True] if warning else [])
