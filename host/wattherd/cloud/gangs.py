"""Chooses the instances of a task that spans several. All are of one pool and type, and in one zone. It is pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wattherd.cloud.offers import Offer
from wattherd.cloud.state import Instance

Place = tuple[Instance, ...]
"""The instances on which one task runs."""


class GangLaunch(NamedTuple):
    """A launch of `missing` instances of an offer, which makes a gang with those that are `kept`."""

    offer: Offer
    zone: str
    missing: int
    kept: Place = ()

    def survivors(self, job: str) -> int:
        """Return how many of the kept instances the job had before."""
        return sum(job in instance.jobs for instance in self.kept)


def is_ready(place: Place) -> bool:
    return all(instance.phase == "running" for instance in place)


def group_by_location(instances: Iterable[Instance]) -> list[Place]:
    """Return the groups that could each be a gang. Until EC2 has named a zone, only one launch is known to share it."""
    groups = defaultdict(list)
    for instance in instances:
        groups[instance.offer.pool, instance.offer.type, instance.zone or instance.launch.token].append(instance)
    return [tuple(group) for group in groups.values()]


def whole_gang(groups: Iterable[Place], width: int) -> Place:
    """Return the best gang that needs no launch, or () if there is none. Spot comes first, and then what is up."""

    def rank(place: Place) -> tuple[int, bool]:
        return sum(instance.offer.market != "spot" for instance in place), not is_ready(place)

    gangs = (tuple(sorted(group, key=lambda each: rank((each,)))[:width]) for group in groups if len(group) >= width)
    return min(gangs, key=rank, default=())


def possible_launches(groups: Sequence[Place], offers: Iterable[Offer], width: int) -> Iterator[GangLaunch]:
    """Yield, in the order of the offers, each launch that would complete one of the groups or be a gang by itself."""
    for offer in offers:
        for group in groups:
            if _can_join(offer, group[0]):
                yield GangLaunch(offer, group[0].zone, width - len(group), group)
        yield GangLaunch(offer, offer.zone, width)


def _can_join(offer: Offer, instance: Instance) -> bool:
    theirs = instance.offer
    is_alike = (offer.pool, offer.type, offer.region) == (theirs.pool, theirs.type, theirs.region)
    return is_alike and bool(instance.zone) and offer.zone in ("", instance.zone)
