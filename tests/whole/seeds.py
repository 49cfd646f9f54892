"""Plays a seed, and counts what it showed."""

from collections import Counter

from tests.whole.world import World

LEAST_CHECKED = 0.9


def play(seed, **choices):
    """What broke, if anything did, and the world as it was left."""
    world = World(seed, **choices)
    try:
        world.play()
    except Exception as error:
        return f"seed {seed}, at {world.now:g} s: {error!r}", world
    return None, world


def tally(seed):
    failure, world = play(seed)
    counts = Counter(jobs=len(world.checks.accepted), instances=len(world.ec2.instances), seeds=1, failed=bool(failure))
    return failure, counts + world.checks.counts


def has_checked_enough(counts):
    return counts["checked"] >= LEAST_CHECKED * counts["windows"] > 0
