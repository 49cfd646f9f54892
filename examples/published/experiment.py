"""Hayakawa and Harada's experiment: two Atom nodes give way to 20 office PCs, in a day that is played in an hour.

    python examples/published/experiment.py

The paper says only that the PCs come on gradually from 9:00, reach a peak, and are off at 19:00. Two curves that fit
those words are played. Each day is played twice, and the second counts, since the first begins with every node off.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wattherd.series.localtime import Series
from wattherd.simulation import Load, simulate
from wattherd.site import Site, read_site
from wattherd.site.limits import Limit

PCS, SAMPLES, DAYS = 20, 360, 2
CURVES = {"all on from 12:00 to 16:00": (9, 12, 16, 19), "all on at 14:00": (9, 14, 14, 19)}
PATTERNS = {"steps, 60 W": (60, True), "steps, 70 W": (70, True), "linear, 60 W": (60, False)}
LIMIT_STEP = 10


class Day(NamedTuple):
    node_watts: float
    work: float
    peak_watts: float


class Result(NamedTuple):
    reduction_pct: float
    bands: Day
    controller: Day


def office_day(hours: tuple[int, ...], watts: float, steps: bool) -> Series:
    on = np.interp((np.arange(SAMPLES) + 0.5) * 24 / SAMPLES, hours, (0, PCS, PCS, 0))
    return watts * (on.round() if steps else on)


def play(site: Site, office: Series) -> Day:
    times = np.arange(DAYS * SAMPLES) * site.settings.sample_seconds
    end = DAYS * SAMPLES * site.settings.sample_seconds
    outcome = simulate(site, Load(times.tolist(), np.tile(office, DAYS).tolist(), end))
    cluster = outcome.cluster[-SAMPLES:]
    peak = (office + cluster).max()
    return Day(float(cluster.mean()), float(outcome.work_rate[-SAMPLES:].sum()), float(peak))


def experiment(office: Series) -> Result:
    site = read_site(Path(__file__).with_name("bands.toml"))
    bands = play(site, office)
    pc, nodes = float(office.mean()) / PCS, len(site.nodes)
    reduction = 100 - 100 * (bands.node_watts / nodes + pc) / (site.full_watts / nodes + pc)
    # A jump shows for one reading before it is answered, so the limit is lowered until no reading is above the bands'.
    for watts in range(int(bands.peak_watts), 0, -LIMIT_STEP):
        full = play(replace(site, bands=(), limits=(Limit(watts=watts),)), office)
        if full.peak_watts <= bands.peak_watts + 1e-6:
            break
    return Result(reduction, bands, full)


def main() -> None:
    print("| Curve | Pattern | Reduction (published: 14%) | Peak, bands | Peak, controller | More work |")
    print("| --- " * 6 + "|")
    for curve, hours in CURVES.items():
        for pattern, (watts, steps) in PATTERNS.items():
            reduction, bands, full = experiment(office_day(hours, watts, steps))
            peaks = f"{bands.peak_watts:.0f} W | {full.peak_watts:.0f} W"
            print(f"| {curve} | {pattern} | {reduction:.1f}% | {peaks} | {full.work / bands.work - 1:+.1%} |")


if __name__ == "__main__":
    main()
