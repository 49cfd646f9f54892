"""Play seeds of the whole-system simulation.

python -m tests.whole --seeds 10000
python -m tests.whole --replay 17
"""

import argparse
import multiprocessing
import sys
from collections import Counter

from tests.whole.seeds import has_checked_enough, play, tally

PROGRESS_SEEDS = 250
FIGURES = ("seeds", "failed", "faults", "jobs", "instances", "windows", "checked", "unexcused")


def summary(counts):
    return "; ".join(f"{name}: {counts[name]:,}" for name in FIGURES)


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
