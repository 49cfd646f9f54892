"""Late, slow and averaging meters in a simulation."""

import pytest

from tests.tariffs.lab import SITE
from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.report.formatting import meters_words
from wattherd.simulation.meters import LaggingMeter, played_meters, with_meters
from wattherd.simulation.plant import Plant
from wattherd.site import parse_site

RAMP = [100, 200, 300, 400, 500, 600, 700, 800]


def site(keys=""):
    return parse_site(SITE.replace('measures = "office"', f'measures = "office"\n{keys}'))


@pytest.mark.parametrize(
    ("timing", "sample", "shown"),
    [
        (MeterTiming(), 10, RAMP),
        (MeterTiming(delay_seconds=20), 10, [None, None, *RAMP[:-2]]),
        (MeterTiming(refresh_seconds=30), 10, [None, 200, 200, 200, 500, 500, 500, 800]),
        (MeterTiming(average_seconds=30), 10, [100, 150, 200, 300, 400, 500, 600, 700]),
        (MeterTiming(10, 20, 20), 10, [None, 100, 100, 250, 250, 450, 450, 650]),
        (MeterTiming(delay_seconds=15), 60, [100, 175, 275, 375, 475, 575, 675, 775]),
        (MeterTiming(refresh_seconds=90), 60, [100, 100, 250, 400, 400, 550, 700, 700]),
        (MeterTiming(refresh_seconds=30, average_seconds=60), 60, RAMP),
    ],
)
def test_a_ramp_is_shown_as_worked_out_by_hand(timing, sample, shown):
    meter = LaggingMeter(timing, sample)
    assert [meter.read(watts) for watts in RAMP] == shown


def test_the_plant_plays_what_the_site_states():
    plant = Plant(site("delay_seconds = 60"))
    assert [plant.readings(watts) for watts in RAMP[:3]] == [{}, {"office": 100}, {"office": 200}]


def test_a_choice_goes_before_the_site_file_and_that_before_what_was_learnt():
    stated = site("delay_seconds = 5\nrefresh_seconds = 30")
    played = played_meters(stated, [MeterFinding("office", MeterTiming(20, 60, 40), "learnt")], {"delay_seconds": 0})
    assert meters_words(played) == (
        "Meter office: played with no delay (chosen for this run); a new value every 30 s (stated in the site file);"
        " averaging over 40 s (learnt by the host)."
    )
    (told,) = with_meters(stated, played).meters
    assert (told.delay_seconds, told.refresh_seconds, told.average_seconds) == (0, 30, 40)


def test_the_hosts_guess_is_neither_played_nor_told():
    played = played_meters(site(), [MeterFinding("office", MeterTiming(30, 60, 0), "assumed")], {})
    (told,) = with_meters(site(), played).meters
    assert (told.delay_seconds, told.refresh_seconds, told.average_seconds) == (None, 60, None)
    assert meters_words(played_meters(site(), (), {})) == "Meter office: played as prompt (assumed)."
