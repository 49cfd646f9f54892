"""The work that a GPU cluster keeps through a three-hour cut of 25%: by power limits, by duty, and by switching.

This is a simulation: the real controller, on 32 nodes of 8 cards that follow measured curves of speed against watts.
The controller is told neither the curves nor the jobs' progress. FOLDER holds `data/power/gpu-power-limit.csv`.

    python benchmarks/power_cut.py FOLDER
"""

import argparse
import csv
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import tomlkit

from wattherd.control import Cap, Controller, Observation, Orders
from wattherd.site import parse_site

NODES, CARDS, SAMPLE = 32, 8, 10
HOST_IDLE_W, HOST_SWING_W, CARD_IDLE_SHARE = 350, 300, 0.15
"""These are assumed, since the measurements are of busy cards alone."""
BEFORE, DURING = 90, 3 * 360
WAYS = {
    "Power limits": {"always_on": True},
    "Duty alone": {"always_on": True, "power_limits": False},
    "Switching, with duty": {"power_limits": False},
    "All three": {},
}


def read_curves(folder):
    """Return each card's jobs, as rows of limit, watts and share of full speed."""
    points = defaultdict(list)
    with (folder / "data/power/gpu-power-limit.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            points[row["device"], row["workload"]].append(
                [float(row[k]) for k in ("limit_watts", "mean_watts", "throughput")]
            )
    cards = defaultdict(list)
    for (card, _), rows in points.items():
        limits, watts, rates = np.array(sorted(rows)).T
        cards[card].append((limits, watts, np.minimum(1, rates / rates[-1])))
    return cards


def play(jobs, keys):
    """Return the share of the work and of the watts that is left during the cut."""
    lowest, highest = float(jobs[0][0][0]), float(jobs[0][0][-1])
    card_idle = CARD_IDLE_SHARE * highest
    idle = HOST_IDLE_W + CARDS * card_idle
    group = {"name": f"n[01-{NODES}]", "idle_watts": idle, "full_watts": HOST_IDLE_W + HOST_SWING_W + CARDS * highest}
    group |= {"gpus": CARDS, "gpu_min_watts": lowest, "gpu_max_watts": highest, "boot_seconds": 240, "stop_seconds": 40}
    site = parse_site(tomlkit.dumps({"nodes": [group | keys], "meters": [{"name": "m", "measures": "building"}]}))
    controller, job_of = Controller(site), dict(zip(site.nodes, cycle(jobs)))
    duty, limit = dict.fromkeys(site.nodes, 0.0), dict.fromkeys(site.nodes, highest)
    news, pending, card_watts, totals, orders = dict.fromkeys(site.nodes, "running"), {}, {}, [], Orders()
    for step in range(BEFORE + DURING):
        if step == BEFORE:
            orders = Orders(caps=(Cap(0.75 * totals[-1][1], "the cut"),))
        readings = {"m": 1000 + totals[-1][1]} if totals else {}
        decision = controller.decide(Observation(step * SAMPLE, readings, news, None, orders, gpu_watts=card_watts))
        for name in decision.stop:
            del duty[name]
            pending[name] = (step + 4, "stopped")
        pending |= {name: (step + 24, "running") for name in decision.start if name not in pending}
        duty |= decision.duty
        limit |= decision.gpu_limit
        work, watts, card_watts = 0.0, len(pending) * (idle + HOST_SWING_W), {}
        for name, share in duty.items():
            limits, draws, speeds = job_of[name]
            above_idle = max(0.0, float(np.interp(limit[name], limits, draws)) - card_idle)
            card_watts[name] = card_idle + share * above_idle
            work += share * np.interp(limit[name], limits, speeds)
            watts += idle + share * (HOST_SWING_W + CARDS * above_idle)
        totals.append((work, watts))
        news = {name: pending.pop(name)[1] for name in list(pending) if pending[name][0] <= step + 1}
        for name in news:
            limit[name] = highest
    return np.mean(totals[BEFORE:], axis=0) / totals[BEFORE - 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print("Each cell has the work that is kept, and in brackets the mean watts.\n")
    print("| Card | Jobs | " + " | ".join(WAYS) + " |\n" + "| --- " * (len(WAYS) + 2) + "|")
    for card, jobs in read_curves(parser.parse_args().folder).items():
        if len(jobs) > 1:
            cells = ["{:.2f} ({:.1%})".format(*play(jobs, keys)) for keys in WAYS.values()]
            print(f"| {card} | {len(jobs)} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
