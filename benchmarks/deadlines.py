"""Jobs with a deadline on recorded spot availability: wattherd's rule beside three others and the optimum.

Usage: python benchmarks/deadlines.py FOLDER [--cases N] [--seed N] [--boot SECONDS]

FOLDER has aws-instances.csv and traces/*.json, the traces of "Can't Be Late" (Wu et al., NSDI 2024).
Every rule runs inside the real planner, so all have the same starts, checkpoints and safety margin.
"""

import argparse
import bisect
import csv
import itertools
import json
import random
import statistics
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.cloud.world import HOUR, Job, World, offer, pool
from wattherd.cloud.job_plan import AllowedMarkets, choose_markets

TYPES = {"v100_1": "p3.2xlarge", "intel_64": "r5.16xlarge"}
WORK = 24 * HOUR
FRACTIONS = (0.6, 0.75, 0.9)
"""The job's run time as a share of the time until its deadline."""
CHECKPOINT_SECONDS, NOTICE_SECONDS, STEP_SECONDS = 5.0, 120.0, 120.0


class Trace:
    def __init__(self, path, prices):
        stored = json.loads(path.read_text())
        self.zone, _, kind = path.stem.split("-node-")[1].partition("_")
        self.type, self.gap = TYPES[kind], stored["metadata"]["gap_seconds"]
        self.name, self.seconds = f"{self.type} {self.zone}", len(stored["data"]) * self.gap
        self.name += " (4 nodes)" * ("-4-node" in path.stem)
        self.spells, tick = [], 0
        for is_up, ticks in itertools.groupby(stored["data"], key=bool):
            first, tick = tick, tick + len(list(ticks))
            self.spells += [(first * self.gap, tick * self.gap)] * is_up
        row = prices.get((self.zone[:-1], self.type)) or prices["us-east-1", self.type]
        self.full = float(row["on_demand_usd_per_hour"])
        recorded = stored.get("prices")
        self.price = statistics.mean(recorded) if recorded else self.full * (1 - int(row["spot_saving_percent"]) / 100)

    def revoked_at(self, now):
        place = bisect.bisect_right(self.spells, (now, float("inf"))) - 1
        return self.spells[place][1] if place >= 0 else now


def on_demand_only(_now):
    return AllowedMarkets(spot=False, on_demand=True)


def greedy(now):
    """Spot whenever there is some, and on demand to the end once there is no time to wait."""
    if now.market == "on-demand" or not now.spot_is_safe:
        return on_demand_only(now)
    return AllowedMarkets(spot=True, on_demand=False)


def uniform_progress(allowed):
    """On demand while behind an even pace, until two restarts ahead of it; spot otherwise; the same safety net."""

    def rule(now):
        if not now.spot_is_safe:
            return on_demand_only(now)
        lead = (WORK - now.run) - (allowed - now.time_left) * WORK / allowed
        if now.market == "on-demand" and lead < 2 * now.restart * WORK / allowed:
            return on_demand_only(now)
        return AllowedMarkets(spot=True, on_demand=now.market is None and lead < 0)

    return rule


def simulate(traces, start, allowed, rule, boot):
    """The cost, and whether the deadline was met."""
    by_zone = {trace.zone: trace for trace in traces}
    offers = [offer("spot", trace.price, trace.zone, trace.type, trace.full) for trace in traces]
    offers.append(offer("on-demand", traces[0].full, traces[0].zone, traces[0].type, traces[0].full))
    job = Job(WORK, start + allowed, checkpoint_cost=CHECKPOINT_SECONDS)
    world = World(
        [job],
        offers,
        pool(boot_seconds=boot, lease_seconds=4 * boot, idle_seconds=0.0),
        lambda offer, now: by_zone[offer.zone].revoked_at(now),
        notice=NOTICE_SECONDS,
        rule=rule,
        start=start,
    ).run(step=STEP_SECONDS)
    return world.usd, job.ended <= job.deadline


def optimum(trace, start, allowed, boot):
    """The least cost with the whole trace known: an integer program over the spells and the gaps between them."""
    end, edges = start + allowed, [start]
    for first, last in trace.spells:
        first, last = max(first, start) + boot, min(last, end)
        edges += [first, last] * (first < last)
    lengths = np.diff([*edges, end]) / HOUR
    n, is_spell = len(lengths), np.arange(len(lengths)) % 2 == 1
    # For each stretch: hours on spot, hours on demand, and whether it is on spot, is on demand, and starts on demand.
    one, none, length = np.eye(n), np.zeros((n, n)), np.diag(lengths)
    rows = [[one, none, -length, none, none], [none, one, none, -length, none], [none, none, one, one, none]]
    rows.append([none, none, none, one - np.eye(n, k=-1), -one])
    ones, zeros = np.ones(n), np.zeros(n)
    limits = [
        LinearConstraint(np.block(rows), ub=np.concatenate([zeros, zeros, ones, zeros])),
        LinearConstraint(np.concatenate([ones, ones, zeros, zeros, zeros]), lb=WORK / HOUR),
    ]
    starts = ones * boot / HOUR
    cost = np.concatenate([ones * trace.price, ones * trace.full, starts * trace.price, zeros, starts * trace.full])
    bounds = Bounds(0, np.concatenate([lengths * is_spell, lengths, is_spell, ones, ones]))
    return milp(cost, constraints=limits, bounds=bounds, integrality=np.repeat([0, 0, 1, 1, 1], n)).fun


def compare(traces, cases, chance, boot):
    """For each rule: its cost as a share of on-demand only in each case, and its missed deadlines."""
    shares, missed = {}, {}
    for fraction, _ in itertools.product(FRACTIONS, range(cases)):
        allowed = WORK / fraction
        start = chance.uniform(0, traces[0].seconds - allowed)
        full = (WORK + boot) / HOUR * traces[0].full
        for name, rule in (("greedy", greedy), ("uniform", uniform_progress(allowed)), ("wattherd", choose_markets)):
            usd, in_time = simulate(traces, start, allowed, rule, boot)
            shares.setdefault(name, []).append(usd / full)
            missed[name] = missed.get(name, 0) + (not in_time)
        if len(traces) == 1:
            shares.setdefault("optimum", []).append(optimum(traces[0], start, allowed, boot) / full)
    return shares, missed


def show(title, shares, missed):
    means = [f"{statistics.mean(shares[name]):.1%}" if name in shares else "" for name in ("greedy", "uniform")]
    means += [f"{statistics.mean(shares[name]):.1%}" if name in shares else "" for name in ("wattherd", "optimum")]
    late = " / ".join(map(str, missed.values()))
    print(f"| {title} | {len(shares['wattherd'])} | 100% | {' | '.join(means)} | {late} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=3, help="for each trace and each deadline")
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--boot", type=float, default=180.0, help="seconds from a launch until a job can run")
    options = parser.parse_args()
    with (options.folder / "aws-instances.csv").open() as file:
        prices = {(row["region"], row["instance_type"]): row for row in csv.DictReader(file)}
    traces = [Trace(path, prices) for path in sorted((options.folder / "traces").glob("*.json"))]
    chance, every, all_missed = random.Random(options.seed), {}, {}
    print("| Trace | Jobs | On-demand only | Greedy spot | Uniform Progress | wattherd | Optimum | Deadlines missed |")
    print("| --- " * 8 + "|")
    for trace in traces:
        shares, missed = compare([trace], options.cases, chance, options.boot)
        show(trace.name, shares, missed)
        for name, values in shares.items():
            every.setdefault(name, []).extend(values)
        all_missed = {name: all_missed.get(name, 0) + count for name, count in missed.items()}
    show("**All, one zone each**", every, all_missed)
    for _, alike in itertools.groupby(traces, key=lambda trace: (trace.type, trace.seconds)):
        if len(together := list(alike)) > 1:
            title = f"{together[0].type}, {len(together)} zones at once"
            show(title, *compare(together, options.cases, chance, options.boot))


if __name__ == "__main__":
    main()
