"""How much of the saving of the optimum in hindsight the planner gets, beside a night timetable and evcc's rule.

    python benchmarks/planning.py [FOLDER] [--controller] [--unforecast] [--only PATTERN]

FOLDER has grid/{price,carbon}-*.csv (time,value; prices for a MWh) and loads/*.csv (time,watts). Each load is moved
by whole weeks to each grid's dates.
"""

import argparse
import functools
import itertools
import math
import random
import re
from datetime import datetime
from pathlib import Path

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

from wattherd import loads
from wattherd.control.profile import LoadProfile
from wattherd.report import scenarios
from wattherd.report.job_list import ListedJob
from wattherd.report.scenarios import NIGHT, SimulatedPolicy
from wattherd.series import localtime
from wattherd.series.localtime import DAY, HOUR, QUARTER
from wattherd.simulation import Load
from wattherd.site import parse_site
from wattherd.tariffs.feeds import past_market
from wattherd.tariffs.market import Market
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob

WEEK = 7 * DAY
ZONES = {"de": "Europe/Berlin", "fr": "Europe/Paris", "gb": "Europe/London"}
NODES, CORES = 20, 16
CLUSTER_SHARE, BUSY_SHARE = 0.5, 0.35
"""The cluster's full draw as a share of the limit, and the work as a share of what the limit leaves room for."""
SITE = """
[site]
timezone = "{zone}"
sample_seconds = 60
idle_minutes = {idle_minutes}
[[meters]]
name = "mains"
measures = "building"
[[limits]]
watts = {limit}
window_minutes = 15
[[nodes]]
name = "n[1-{nodes}]"
cores = {cores}
off_watts = {off}
idle_watts = {idle}
full_watts = {full}
boot_seconds = {boot}
stop_seconds = {stop}
[[feeds]]
driver = "file"
gives = "{signal}"
path = "{path}"
"""


read_load = functools.cache(loads.read_load)


def case(grid, load_path, days, boots):
    """The market, and the load at the same weekday and time of day as it was measured."""
    signal, country = grid.stem.split("-")[:2]
    recording = read_load(load_path)
    first = datetime.fromisoformat(grid.read_text().splitlines()[1].split(",")[0])
    shift = recording.zone.utcoffset(None).total_seconds() - first.utcoffset().total_seconds()
    shift += math.ceil((first.timestamp() - recording.times[0] - shift) / WEEK) * WEEK
    times, watts = np.array(recording.times) + shift, np.array(recording.watts)
    joules = np.append(0, np.cumsum(watts[:-1] * np.diff(times)))
    edges = np.arange(times[0], times[-1], QUARTER)
    office = np.diff(np.interp(edges, times, joules)) / QUARTER
    full = CLUSTER_SHARE * office.max() / NODES
    figures = {"limit": office.max(), "full": full, "idle": 0.27 * full, "off": 0.03 * full}
    figures |= {"boot": 120, "stop": 25, "idle_minutes": 2} if boots else {"boot": 1, "stop": 1, "idle_minutes": 0}
    text = SITE.format(zone=ZONES[country], nodes=NODES, cores=CORES, signal=signal, path=grid, **figures)
    site = parse_site(text + 'per = "MWh"\n' * (signal == "price"))
    market = past_market(site, times[0], times[-1], Path(), live=False)[0]
    end = min(edges[-1], market.feeds[signal].ends[-1], times[0] + days * DAY)
    return market, Load(times[times < end].tolist(), watts[times < end].tolist(), end), office


def daily(start, days, busy, draw):
    """One batch a day, handed in during office hours and due 24 hours later. It can use the whole cluster."""
    times = [start + day * DAY + draw.randrange(8 * 4, 18 * 4) * QUARTER for day in range(days)]
    return [ListedJob(time, draw.uniform(0.5, 1.5) * busy * DAY, NODES * CORES, time + DAY) for time in times]


def mixed(start, days, busy, draw):
    """Three jobs a day at any hour. Each can use a quarter to all of the cluster, and is due in 12 to 48 hours."""
    jobs = []
    for day in sorted([*range(days)] * 3):
        submitted = start + day * DAY + draw.randrange(96) * QUARTER
        cores, allowed = CORES * draw.randint(NODES // 4, NODES), draw.randint(12, 48) * HOUR
        work = draw.uniform(0.3, 1.7) * busy * NODES * CORES * DAY / 3
        jobs.append(ListedJob(submitted, min(work / cores, allowed / 2), cores, submitted + allowed))
    return sorted(jobs)


WORKLOADS = {"daily": daily, "mixed": mixed}


def quarters(site, start, end, office):
    """Each quarter's start, the cores that the limit leaves room for in it, and the watts of one."""
    starts = np.arange(start, end - QUARTER + 1, QUARTER)
    core_watts = (site.full_watts - site.standby_watts) / (NODES * CORES)
    room = (site.limits[0].watts - site.standby_watts - office[: len(starts)]) / core_watts
    return starts, room.clip(0, NODES * CORES), core_watts


def optimum(market, start, end, office, jobs):
    """The least cost with every price, load and job known, and nodes that boot and stop in no time.

    None where no schedule meets every deadline.
    """
    site, signal = market.site, market.aim
    starts, room, core_watts = quarters(site, start, end, office)
    cells = [np.flatnonzero((starts >= job.submitted) & (starts + QUARTER <= job.deadline)) for job in jobs]
    slot, owner = np.concatenate(cells), np.repeat(np.arange(len(jobs)), list(map(len, cells)))
    ones, columns = np.ones(len(slot)), np.arange(len(slot))
    costs = market.known(signal, starts) * QUARTER / 3.6e6
    result = linprog(
        costs[slot] * core_watts,
        A_ub=coo_array((ones, (slot, columns)), shape=(len(starts), len(slot))),
        b_ub=room,
        A_eq=coo_array((ones, (owner, columns))),
        b_eq=[job.seconds * job.cores / QUARTER for job in jobs],
        bounds=[(0, jobs[n].cores) for n in owner],
    )
    return result.fun + site.standby_watts * costs.sum() if result.success else None


def night_timetable(market):
    """Jobs run by night. By day, only one that could otherwise not finish in time does."""

    def rations(now, jobs):
        dark = localtime.covered(NIGHT, localtime.local(np.array([now]), market.site.settings.zone))[0]
        return {job.id: ConcurrencyLimit(None if dark or _pressed(job, now) else 0, "") for job in jobs}

    return rations


def cheapest_hours(market):
    """evcc's planner, for each job alone at its full power: the cheapest published slots, the later of equal ones.

    Time after the last published price is used first, and only what does not fit there is planned.
    """

    def rations(now, jobs):
        prices = market.as_published(now).feeds[market.aim]

        def runs_now(job):
            values = prices.at(np.arange(now // QUARTER * QUARTER, job.deadline, QUARTER))
            return (~(values[1:] > values[0])).sum() * QUARTER < job.seconds / job.tasks

        return {job.id: ConcurrencyLimit(None if _pressed(job, now) or runs_now(job) else 0, "") for job in jobs}

    return rations


def _pressed(job, now):
    return job.deadline - now <= job.seconds / job.tasks + 2 * QUARTER


class Unforecast(Market):
    """Only the figures up to the present are known."""

    def as_published(self, now):
        return Market(self.site, {signal: feed.between(-np.inf, now + 1) for signal, feed in self.feeds.items()})


def stepped(market, start, end, office, jobs, way):
    """On the optimum's terms: by the quarter of an hour, with nodes that boot and stop in no time."""
    starts, room, core_watts = quarters(market.site, start, end, office)
    policy, left, late = SimulatedPolicy(market), {n: job.seconds * job.cores for n, job in enumerate(jobs)}, set()
    planner, cores, used = way(market) if way else policy.concurrency_limits, {}, np.zeros(len(starts))
    policy.use_profile(profile := LoadProfile())
    for step, now in enumerate(starts.tolist()):
        if step:
            profile.record(now, QUARTER, office[step - 1])
        for minute in range(-12, 1, 3) if step and not way else ():
            policy.orders(now + 60 * minute, office[step - 1], {})
        waiting = sorted((n for n in left if jobs[n].submitted <= now), key=lambda n: jobs[n].deadline)
        asked = [DeadlineJob(n, jobs[n].deadline, 1, jobs[n].cores, cores.get(n, 0), left[n], True, 0) for n in waiting]
        rations = planner(now, asked) if asked else {}
        for n in waiting:
            tasks = rations[n].tasks if rations else None
            cores[n] = min(room[step] - used[step], jobs[n].cores if tasks is None else tasks, left[n] / QUARTER)
            used[step], left[n] = used[step] + cores[n], left[n] - cores[n] * QUARTER
            late |= {n} if now + QUARTER > jobs[n].deadline else set()
            if left[n] < 1e-6:
                del left[n]
    watts = used * core_watts + market.site.standby_watts
    return float(watts @ market.known(market.aim, starts)) * QUARTER / 3.6e6, len(late)


def controlled(market, load, jobs, way):
    """Under the real controller, with boots, stops and idle time."""
    run = (
        scenarios.play(market.site, load, jobs, planner=way(market))
        if way
        else scenarios.simulate_site(market, load, jobs)
    )
    figures = market.known(market.aim, scenarios.times_of(run.outcome))
    return float(run.outcome.cluster @ figures) * run.outcome.sample_seconds / 3.6e6, run.waits.late


def measure(grid, load_path, workload, seed, given):
    """The share of the cost that the optimum saves; and for each way, its share of that and its late jobs."""
    market, load, office = case(grid, load_path, given.days, given.controller)
    start = load.times[0]
    busy = BUSY_SHARE * quarters(market.site, start, load.end, office)[1].mean() / (NODES * CORES)
    days, draw, best = int((load.end - start) // DAY) - 2, random.Random(seed), None
    while best is None:
        jobs = WORKLOADS[workload](start, days, busy, draw)
        best = optimum(market, start, load.end, office, jobs)

    def run(way, known=market):
        if given.controller:
            return controlled(known, load, jobs, way)
        return stepped(known, start, load.end, office, jobs, way)

    ways = [run(None), run(night_timetable), run(cheapest_hours)]
    ways += [run(None, Unforecast(*market))] if market.aim == "carbon" and given.unforecast else []
    at_once = run(lambda market: lambda now, waiting: {})[0]
    return 1 - best / at_once, [((at_once - cost) / (at_once - best), late) for cost, late in ways], len(jobs)


def row(names, results):
    """Of several results, the mean share and all the late jobs."""
    savings, ways, jobs = zip(*results, strict=True)
    cells = []
    for way in zip(*ways, strict=True):
        shares, late = zip(*way, strict=True)
        spread = f" ({min(shares):.0%} to {max(shares):.0%})" * (len(shares) > 1 and not cells)
        cells.append(f"{np.mean(shares):.1%}{spread}" + f", {sum(late)} late" * any(late))
    print(f"| {' | '.join([*names, str(sum(jobs)), f'{np.mean(savings):.1%}', *cells])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--only", default="", help="a pattern to find in 'WORK GRID LOAD', such as daily.*delhi")
    parser.add_argument("--controller", action="store_true", help="under the real controller, with boots and stops")
    parser.add_argument("--unforecast", action="store_true", help="also wattherd with no published carbon forecast")
    parser.add_argument("--seed", type=int, default=1, help="of the jobs")
    parser.add_argument("--days", type=int, default=28, help="at most")
    given = parser.parse_args()
    grids, offices = (sorted(given.folder.resolve().glob(f"{kind}/*.csv")) for kind in ("grid", "loads"))
    if not grids or not offices:
        parser.error(f"{given.folder} needs grid/*.csv and loads/*.csv")
    print("| Work | Grid | Jobs | The optimum saves | wattherd | Night timetable | evcc's rule |", end="")
    print(" No forecast |" * given.unforecast + "\n|---|---|" + "--:|" * (5 + given.unforecast))
    for workload, grid in itertools.product(WORKLOADS, grids):
        results = [
            measure(grid, load, workload, given.seed * 100 + number, given)
            for number, load in enumerate(offices)
            if re.search(given.only, f"{workload} {grid.stem} {load.stem}")
        ]
        if results:
            row((workload, grid.stem), results)


if __name__ == "__main__":
    main()
