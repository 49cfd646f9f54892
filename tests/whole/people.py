"""What researchers and managers do."""

from functools import partial
from typing import get_args

from tests.whole import sites
from wattherd.model.overrides import Override
from wattherd_scheduler.api.jobs import Item, JobRequest
from wattherd_scheduler.api.tiers import NORMAL_TIER, Tier

ENDLESS_OWNER = "cy"


def draw_job(world):
    dice, count = world.dice, world.dice.randint(2, 6)
    array, gang = {"items": tuple(map(Item, range(count)))}, {"node_count": 2, "cores": dice.choice((1, 2))}
    shape = dice.choice(({}, array, array, {"units": 4 * count}, gang))
    seconds = 2 if "units" in shape else dice.choice((2, 10, 30))
    earlier = list(world.checks.accepted)[-1:] if dice.random() < 0.2 else []
    uses_card = dice.random() < 0.4 and world.plan.has_cards
    options = {
        "checkpoint": dice.random() < 0.6,
        "cloud": dice.random() < 0.5 and world.plan.has_pool and not uses_card,
        "tier": dice.choice(get_args(Tier)) if world.plan.has_tiers else NORMAL_TIER,
        "after_ok": tuple(earlier),
        "resources": {"gpu": 1} if uses_card else {},
    }
    return JobRequest(dice.choice(("ada", "bo")), ("train" if uses_card else "work", str(seconds)), **shape, **options)


def endless_job(world):
    """It keeps the limit tight while the faults last."""
    resources = {"gpu": 1} if world.plan.has_cards and world.dice.random() < 0.5 else {}
    command = ("train" if resources else "work", "60")
    return JobRequest(ENDLESS_OWNER, command, items=tuple(map(Item, range(80))), resources=resources, checkpoint=True)


def cancel_endless_job(world):
    engine = world.host.engine
    for job in engine.state.jobs.values():
        if job.request.owner == ENDLESS_OWNER:
            engine.post(partial(engine.scheduler.cancel, str(job.number), ENDLESS_OWNER))


def _override(world, **fields):
    """A hold takes the place of an earlier one on its node."""
    override = Override(who="ada", end=world.wall + world.dice.choice((60, 150)), **fields)
    if world.host.is_in_control:
        checks = world.checks
        checks.overrides = [each for each in checks.overrides if not set(each[1].nodes) & set(override.nodes)]
        checks.overrides.append((world.now, world.host.process.add_override(override)))


def cap(world):
    _override(world, kind="cap", watts=world.dice.choice((0, 120, 200, 350)))


def hold_off(world):
    _override(world, kind="hold", state="off", nodes=(world.dice.choice(world.home).name,))


def end_overrides(world):
    """One would otherwise last for as much longer as the clock has been set back."""
    for override in world.host.loop.overrides:
        world.host.process.end_override(override.id, "ada")
    world.checks.overrides = []


def set_limit(world, limit):
    if limit < world.plan.limit:
        world.checks.excuses.surprise(needs_host=True)
    world.story.tell(f"* the limit is {limit} W")
    world.plan = world.plan._replace(limit=limit)
    world.write_site()
    world.host.process.reload()


def change_limit(world):
    limit = world.dice.choice(sites.LIMITS)
    if world.host.is_in_control:
        set_limit(world, limit)


ACTIONS = [cap, hold_off, change_limit]
