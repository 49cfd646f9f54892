"""The demo's work: π from the share of random darts that land in a quarter circle."""

import os
import random
import time
from collections.abc import Mapping

DARTS = 100_000
DARTS_PER_ROUND = 2_500
ROUND_SECONDS = 0.02


def throw(seed: int, speeds: Mapping[str, float]) -> int:
    """Return how many of DARTS hit. It rests between rounds, so that a dozen unequal nodes fit on two real cores."""
    uniform = random.Random(seed).random
    per_round = int(DARTS_PER_ROUND * speeds[os.environ["WATTHERD_NODE"]])
    hits = 0
    for thrown in range(0, DARTS, per_round):
        hits += sum(uniform() ** 2 + uniform() ** 2 < 1 for _ in range(min(per_round, DARTS - thrown)))
        time.sleep(ROUND_SECONDS)
    return hits
