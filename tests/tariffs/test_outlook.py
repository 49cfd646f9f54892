"""The outlook that the engine is given."""

from tests.tariffs.lab import HOUR, MONDAY
from wattherd.control.profile import LoadProfile
from wattherd.model.overrides import Override
from wattherd.site import parse_site
from wattherd.tariffs.market import Market
from wattherd.tariffs.outlook import forecast_outlook
from wattherd.tariffs.usage import Usage

SITE = """
[site]
timezone = "Europe/Berlin"
[[meters]]
name = "mains"
measures = "building"
[[limits]]
watts = 3000
window_minutes = 15
[[nodes]]
name = "n[1-4]"
cores = 8
off_watts = 0
idle_watts = 100
full_watts = 300
"""


def at_hours(hours, days, overrides=()):
    """The slots at these hours of a Monday, after so many days of an office that is busy from 8 to 18."""
    first = int(MONDAY // 900) - 96 * days
    rows = [[first + n, 900 * (2700 if 8 <= n // 4 % 24 < 18 else 500), 900] for n in range(96 * days)]
    outlook = forecast_outlook(Market(parse_site(SITE), {}), Usage(500, 0, 0), LoadProfile(rows), overrides, MONDAY)
    return [outlook.after(hour * HOUR)[0][1:] for hour in hours]


def test_the_working_day_leaves_little_and_the_night_is_quiet():
    assert at_hours([3, 12, 22], days=7) == [(32, 4, True), (7.6, 1, False), (32, 4, True)]


def test_a_building_that_is_hardly_known_keeps_no_task_off_a_node():
    assert [nodes for _, nodes, _ in at_hours([3, 12], days=1)] == [4, 4]


def test_a_cap_that_is_planned_counts():
    cap = Override("cap", "ada", MONDAY + 5 * HOUR, MONDAY + 2 * HOUR, watts=300)
    assert [cores for cores, _, _ in at_hours([1, 3, 6], 7, [cap])] == [32, 8, 32]
