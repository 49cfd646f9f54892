"""The demo's site and its generated day."""

import itertools
import random
from datetime import UTC, datetime
from pathlib import Path

from wattherd.series.localtime import HOUR

OPENS, CLOSES = 6 * HOUR, 20 * HOUR
STEP_SECONDS = 120
OFFICE_MAX_WATTS = 5100
# (hour, watts): the night, the morning's rush, lunch, a warm afternoon, and the evening.
SHAPE = (
    *((0, 1500), (7, 1600), (8, 2500), (9, 4100), (11.5, 4500), (12, 3300), (13, 3400)),
    *((13.5, 4400), (15, 4750), (16.5, 4200), (18, 2600), (19, 1700), (24, 1500)),
)
SITE = f"""\
# The site of `wattherd demo`. Its clock runs hundreds of times too fast, and a real agent process takes
# most of a second to start, so the samples and boots here are longer than a real site's.

[site]
name = "Demo lab"
sample_seconds = {STEP_SECONDS}
office_max_watts = {OFFICE_MAX_WATTS}
idle_minutes = 30
allow_root_jobs = true

[[meters]]
name = "office"
measures = "office"
driver = "replay"
file = "office.csv"

[[limits]]
watts = 6000
window_minutes = 30
"""
NODES = """
[[nodes]]
name = "{}"
speed = {}
off_watts = 2
idle_watts = {}
full_watts = {}
boot_seconds = 360
stop_seconds = 120
driver = "local"
"""
GROUPS = (("server[1-3]", 2.5, 110, 480), ("tower[1-4]", 1.2, 70, 290), ("desk[1-5]", 0.5, 95, 170))


def office_watts(seconds: float, generator: random.Random) -> float:
    hour = seconds / HOUR % 24
    (since, low), (until, high) = next(pair for pair in itertools.pairwise(SHAPE) if hour < pair[1][0])
    usual = low + (high - low) * (hour - since) / (until - since)
    kettle = 450 if usual > 2400 and generator.random() < 0.06 else 0
    return min(OFFICE_MAX_WATTS, usual * generator.gauss(1, 0.02) + kettle)


def write_site(folder: Path, start: float) -> Path:
    """Write a site file, and 24 hours of office load from `start`. Return the site file's path."""
    generator = random.Random(1)
    times = range(int(start), int(start) + 24 * HOUR, STEP_SECONDS)
    rows = (f"{datetime.fromtimestamp(time, UTC).isoformat()},{office_watts(time, generator):.0f}\n" for time in times)
    (folder / "office.csv").write_text("time,watts\n" + "".join(rows))
    path = folder / "site.toml"
    path.write_text(SITE + "".join(NODES.format(*group) for group in GROUPS))
    return path
