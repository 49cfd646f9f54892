"""Time and cost of a job whose spot instance is revoked, beside the study of a weather model on spot instances.

The real planner runs on a virtual clock. The study does not give its job's parts, so two are taken from its results:
a revocation at the start made the run 55.3% longer and 15.1% dearer, which puts the spot price at 15.1 / 55.3 of
on-demand; and leaving out the repeated preprocessing saved 62.2% - 12.5% of the on-demand cost, which makes that half
of the run. The other figures follow from the planner.
"""

import argparse
import math
import random
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.cloud.world import HOUR, Job, World, offer, pool
from wattherd.cloud.estimates import JobTimes, estimate

SPOT_SHARE, PREPARE_SHARE = 15.1 / 55.3, 0.622 - 0.125
RUN, BOOT, CHECKPOINT = 2 * HOUR, 120.0, 5.0
PREPARE = PREPARE_SHARE * RUN
MOMENTS = {"Start": 0.05, "Middle": 0.5, "End": 0.95}
"""How far the model proper has come."""
PUBLISHED = {("Start", False): "+55.3% | +15.1%", ("End", False): " | −12.5%", ("End", True): " | −62.2%"}


def run(revoked_at, reuse, notice, rate=0.1, markets=("spot", "on-demand")):
    """Seconds and dollars."""
    offers = [
        each for each in (offer("spot", SPOT_SHARE, rate=rate), offer("on-demand", 1.0)) if each.market in markets
    ]
    job = Job(RUN, checkpoint_cost=CHECKPOINT, prepare=PREPARE, reuse=reuse)
    keys = {"markets": markets, "boot_seconds": BOOT, "idle_seconds": 0.0}
    keys |= {"on_demand_after_seconds": 0.0} if len(markets) == 2 else {}
    world = World([job], offers, pool(**keys), lambda _, now: revoked_at(now), notice=notice).run()
    return job.ended, world.usd


def beside(figures, base):
    return " | ".join(f"{figure / full - 1:+.1%}".replace("-", "−") for figure, full in zip(figures, base, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="for each rate of revocations")
    runs = parser.parse_args().runs
    base = run(lambda now: now, True, 0.0, markets=("on-demand",))
    print("One revocation, after which there is no spot capacity. Against on-demand alone:\n")
    print("| Revoked at | Preparation | Time | Cost | Time, no notice | Cost, no notice | Study: time | Study: cost |")
    print("| --- " * 8 + "|")
    for name, share in MOMENTS.items():
        moment = BOOT + PREPARE + share * (RUN - PREPARE) + 120
        for reuse in (False, True):
            ours = [beside(run(lambda _, at=moment: at, reuse, notice), base) for notice in (120.0, 0.0)]
            words = [name, "Reused" if reuse else "Repeated", *ours, PUBLISHED.get((name, reuse), " | ")]
            print(f"| {' | '.join(words)} |")
    print(f"| Never | | {beside(run(lambda _: math.inf, True, 0.0), base)} | | | | −43.7% |")

    print(f"\nPoisson revocations with no notice, on spot capacity only; means of {runs} runs:\n")
    print("| Revocations an hour | Time, repeated | Cost, repeated | Time, reused | Cost, reused | Cost by `advise` |")
    print("| --- " * 6 + "|")
    for rate in (0.25, 0.5, 1.0, 2.0):
        cells = []
        for reuse in (False, True):
            chance = random.Random(rate)

            def life(now, chance=chance, rate=rate):
                return now + chance.expovariate(rate / HOUR)

            results = [run(life, reuse, 0.0, rate, ("spot",)) for _ in range(runs)]
            cells.append(beside([statistics.mean(column) for column in zip(*results, strict=True)], base))
        work = JobTimes(RUN - PREPARE, CHECKPOINT, BOOT + CHECKPOINT, PREPARE)
        foreseen = estimate(work, offer("spot", SPOT_SHARE, rate=rate)).usd
        print(f"| {rate:g} | {' | '.join(cells)} | {beside([foreseen], base[1:])} |", flush=True)


if __name__ == "__main__":
    main()
