"""What can go wrong. Each fault is a generator: it strikes, yields how many seconds it lasts, and then mends."""

import math

from tests.whole import rack, sites
from tests.whole.network import HOST


def host_killed(world):
    host, seconds = world.host, world.dice.choice((1, 5, 20, 60, 330, 330))
    if host.process and not host.dies:
        host.dies = world.dice.choice(("before", "after", None))
        for _ in range(20):
            if host.process and host.dies:
                yield 0
        if host.process:
            host.kill()
        world.set_office(world.dice.choice((world.office, sites.OFFICE_MOST)))
        yield seconds
        host.start()


def node_crashes(world):
    world.dice.choice(world.home).cut_power()
    yield 0


def board_restarts(world):
    if world.rack.board:
        world.rack.board = None
        yield world.dice.choice((1, 30))
        world.rack.boot()


def partition(world):
    name = world.dice.choice([HOST, rack.NAME, *world.machines, "i-0", "i-1", "i-2"])
    world.network.cut_off[name] += 1
    yield world.checks.cut_off(name, world.dice.choice((3, 15, 45, 120)))
    world.network.cut_off[name] -= 1


def packets_lost_and_doubled(world):
    world.network.loss = world.dice.choice((0.05, 0.2))
    yield 120
    world.network.loss = 0.0


def clock_jumps(world):
    world.jump += world.dice.choice((-7200, -90, -3, 3, 90, 7200))
    world.jumped = world.now
    yield 0


def meter_fails(world):
    said = world.dice.choice((None, math.nan, 0.0, 5e7))
    is_plausible = said == 0 and (world.plan.measures == "office" or world.rack.has_shown_export)
    yield from _lie(world, lambda _: said, is_plausible, world.dice.choice((5, 20, 60)))


def meter_lies(world):
    """With a figure that could be true."""
    stuck = world.dice.uniform(100, 1200)
    lie = world.dice.choice((lambda _: stuck, lambda watts: watts / 2, lambda watts: -watts))
    yield from _lie(world, lie, True, world.dice.choice((10, 40)))


def _lie(world, lie, is_plausible, seconds):
    if not world.rack.lie:
        world.rack.lie, world.rack.is_plausible = lie, is_plausible
        if is_plausible and not world.plan.is_guaranteed:
            world.checks.excuses.surprise()
        before = world.host.learnt_watts()
        yield seconds
        world.rack.lie = None
        if is_plausible:
            yield 2 * sites.SAMPLE_SECONDS  # the step back to the truth teaches too
            world.checks.excuses.note_mistaught(before, world.host.learnt_watts())


def disk_fills(world):
    world.host.disk_fails = True
    yield world.dice.choice((2, 40))
    world.host.disk_fails = False


def aws_fails(world):
    world.ec2.trouble = 0.5
    yield 400
    world.ec2.trouble = 0.0


def instance_revoked(world):
    notice = world.dice.choice((0, 120))
    for instance in world.ec2.alive[:1]:
        instance.revoked_at = min(instance.revoked_at, world.now + notice)
    yield 0


FAULTS = [
    *(host_killed, host_killed, node_crashes, board_restarts, partition, partition, packets_lost_and_doubled),
    *(clock_jumps, meter_fails, meter_lies, disk_fills, aws_fails, instance_revoked),
]
