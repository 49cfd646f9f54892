"""Play seeds of the whole-system simulation.

python -m tests.whole --seeds 10000
python -m tests.whole --replay 17
"""

import argparse
import multiprocessing
import sys
from collections import Counter

from tests.whole.world import World

LEAST_CHECKED = 0.9
PROGRESS_SEEDS = 250
FIGURES = ("seeds", "failed", "faults", "jobs", "instances", "windows", "checked", "unexcused")


def play(seed):
    """What broke, if anything did, and the world as it was left."""
    world = World(seed)
    try:
        world.play()
    except Exception as error:
        return f"seed {seed}, at {world.now:g} s: {error!r}", world
    return None, world


def tally(seed):
    failure, world = play(seed)
    counts = Counter(jobs=len(world.checks.accepted), instances=len(world.ec2.instances), seeds=1, failed=bool(failure))
    return failure, counts + world.checks.counts


def summary(counts):
    return "; ".join(f"{name}: {counts[name]:,}" for name in FIGURES)


def has_checked_enough(counts):
    return counts["checked"] >= LEAST_CHECKED * counts["windows"] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100, help="how many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="play one seed, and print its story")
    options = parser.parse_args()
    if options.replay is not None:
        failure, world = play(options.replay)
        print(*world.story.lines, failure or "All held.", sep="\n")
        return bool(failure)
    counts = Counter()
    with multiprocessing.Pool(options.processes) as pool:
        for failure, count in pool.imap_unordered(tally, range(options.first, options.first + options.seeds)):
            counts += count
            if failure:
                print(failure, flush=True)
            if not counts["seeds"] % PROGRESS_SEEDS or counts["seeds"] == options.seeds:
                print(summary(counts), flush=True)
    return bool(counts["failed"]) or not has_checked_enough(counts)


if __name__ == "__main__":
    sys.exit(main())
