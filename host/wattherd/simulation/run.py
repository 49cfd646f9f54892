"""The simulation's loop."""

import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import duration
from wattherd.control import Controller, Observation, Orders
from wattherd.control.calendar import window_around
from wattherd.errors import UserError
from wattherd.simulation.outcome import Outcome
from wattherd.simulation.plant import Plant, Workload
from wattherd.site import Site

MAX_SAMPLES = 20_000_000
PROGRESS_SAMPLES = 2000


class Load(NamedTuple):
    """The office's draw, less solar. Each value holds from its time, in seconds since the epoch, to the next."""

    times: Sequence[float]
    watts: Sequence[float]
    end: float | None = None
    """When the last value ends. Without this, the load ends at its last time."""


def simulate(
    site: Site,
    load: Load,
    progress: Callable[[float], None] | None = None,
    orders: Callable[[float, float, Mapping[str, float]], Orders] | None = None,
    workload: Workload | None = None,
    *,
    controller: Controller | None = None,
) -> Outcome:
    """Play `load` from its first window edge, with every node off at first.

    `progress` hears the share that is done. `orders` is asked at each sample, with the time, the office's watts in
    the sample before, and the duty of each running node. A `controller` that knows something already can take the
    place of a new one.
    """
    sample = site.settings.sample_seconds
    start, office = resample(site, load)
    controller, plant = controller or Controller(with_export(site, load)), Plant(site)
    cluster, rate, running, free_peak = array("d"), array("d"), array("d"), array("d")
    readings: dict[str, float] = {}
    demand, ordered, before = None, Orders(), office[0]
    for n, watts in enumerate(office):
        time = start + n * sample
        if workload:
            demand = workload.advance(time, plant.pace)
            plant.occupy(demand.busy)
        if orders:
            ordered = orders(time, before, plant.duty)
            free_peak.append(ordered.free_peak_watts)
        plant.obey(controller.decide(Observation(time, readings, plant.news, demand, ordered)))
        cluster.append(plant.watts)
        rate.append(plant.rate)
        running.append(len(plant.duty))
        readings, before = plant.readings(watts), watts
        plant.advance()
        if progress and not n % PROGRESS_SAMPLES:
            progress(n / len(office))
    series = [np.asarray(values) for values in (office, cluster, rate, running)]
    return Outcome(
        site,
        start,
        sample,
        series[0],
        series[1],
        series[2],
        series[3],
        plant.starts,
        np.asarray(free_peak) if orders else None,
    )


def with_export(site: Site, load: Load) -> Site:
    """Return the site with the solar power that its load shows, since the controller believes no other export."""
    export_w = -float(np.min(load.watts, initial=0.0))
    return site if export_w <= site.max_export_watts else site.with_settings(solar_max_watts=export_w)


def resample(site: Site, load: Load) -> "tuple[float, array[float]]":
    """Return when the simulation starts, and the office's mean in each of its samples."""
    sample = site.settings.sample_seconds
    times, watts = np.asarray(load.times, dtype=float), np.asarray(load.watts, dtype=float)
    start, end = (float(times[0]), load.end or float(times[-1])) if len(times) else (0.0, 0.0)
    if span := max((limit.window_minutes * 60 for limit in site.limits if not limit.rolling), default=0.0):
        edge = window_around(start - 1e-3, span, site.settings.zone)[1]
        start = edge if end - edge >= span else start
    samples = math.floor((end - start) / sample + 1e-9)
    if samples < 2:
        raise UserError(f"the load is too short to simulate; give at least {duration(2 * sample)} of it")
    if samples > MAX_SAMPLES:
        raise UserError(
            f"the load covers {duration(end - start)}, and the limit is {duration(MAX_SAMPLES * sample)} at this "
            "sample_seconds; check its first and last time, or cut it"
        )
    edges = np.append(times, max(end, times[-1])) - times[0]
    joules = np.append(0.0, np.cumsum(watts * np.diff(edges)))
    means = np.diff(np.interp(start - times[0] + sample * np.arange(samples + 1), edges, joules)) / sample
    return start, array("d", means.round(3).tobytes())
