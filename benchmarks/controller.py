"""The controller's own speed: a month of samples, and one decision as the cluster grows.

The peer of the month is the same simulation under bands alone, the published system's rule.

    python benchmarks/controller.py
"""

import math
import statistics
import time

import numpy as np

from wattherd.control import Controller, Observation
from wattherd.simulation import Load, simulate
from wattherd.simulation.plant import Plant
from wattherd.site import parse_site
from wattherd_scheduler.api.engine import Demand, Want

START = 1767571200.0
KINDS = [("old", 1.0, 95, 260, 150), ("mid", 2.2, 70, 290, 180), ("new", 4.5, 120, 450, 210), ("pc", 0.5, 62, 82, 61)]
CARD = "gpus = 1\ngpu_min_watts = 5\ngpu_max_watts = 20\n"


def site_of(nodes, rules, keys=""):
    groups = [
        f'[[nodes]]\nname = "{name}[1-{nodes // len(KINDS)}]"\ncores = 8\nspeed = {speed}\noff_watts = 8\n'
        f"idle_watts = {idle}\nfull_watts = {full}\nboot_seconds = {boot}\nstop_seconds = 25\n{keys}"
        for name, speed, idle, full, boot in KINDS
    ]
    return parse_site('[[meters]]\nname = "mains"\nmeasures = "building"\n' + rules + "".join(groups))


def limit(nodes):
    return f"[[limits]]\nwatts = {nodes * 400}\nwindow_minutes = 15\n"


def office(nodes, samples, day=8640):
    """A daily hump with appliances that come and go."""
    dice = np.random.default_rng(1)
    hump = np.maximum(0, np.sin(np.arange(samples) * 2 * math.pi / day))
    appliances = np.repeat(dice.exponential(15, samples // 12 + 1), 12)[:samples]
    return nodes * (100 + 200 * hump + appliances + dice.normal(0, 1, samples))


def month():
    samples = 30 * 8640
    load = Load((START + 10 * np.arange(samples)).tolist(), office(40, samples).tolist())
    bands = "".join(f"[[bands]]\nup_to_watts = {16000 - 300 * n}\nnodes = {n}\n" for n in range(40, 0, -5))
    print("| A month of 10-second samples, 40 nodes | Seconds |\n| --- | --- |")
    for name, rules in (("A limit on 15-minute means", limit(40)), ("Bands alone", bands)):
        began = time.perf_counter()
        simulate(site_of(40, rules), load)
        print(f"| {name} | {time.perf_counter() - began:.1f} |", flush=True)


def decisions(nodes, with_engine, keys):
    """Milliseconds for each decision of a day that is played in two hours, so that many nodes switch."""
    site = site_of(nodes, limit(nodes), keys)
    controller, plant, readings, times = Controller(site), Plant(site), {}, []
    names = tuple(site.nodes)
    for n, watts in enumerate(office(nodes, 720, day=720).tolist()):
        demand = Demand((Want(names, 10**6 + n),), dict.fromkeys(plant.duty, 1.0)) if with_engine else None
        cards = {name: 3 + 15 * pace for name, pace in plant.pace.items()} if keys else {}
        observation = Observation(START + 10 * n, readings, plant.news, demand, gpu_watts=cards)
        began = time.perf_counter()
        decision = controller.decide(observation)
        times.append(1000 * (time.perf_counter() - began))
        plant.obey(decision)
        readings = plant.readings(watts)
        plant.advance()
    return times


def main():
    month()
    print("\n| Nodes | Work | Median, ms | 99th percentile | Slowest |\n| --- | --- | --- | --- | --- |")
    ways = {"always waits": (False, ""), "changes at every sample": (True, ""), "changes, on cards": (True, CARD)}
    for work, way in ways.items():
        for nodes in (100, 1000, 10_000):
            times = decisions(nodes, *way)
            figures = (statistics.median(times), np.percentile(times, 99), max(times))
            print(f"| {nodes:,} | {work} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |", flush=True)


if __name__ == "__main__":
    main()
