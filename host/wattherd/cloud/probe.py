"""Trying a pool for `wattherd check`. Nothing is launched."""

from pathlib import Path

from wattherd.cloud.ec2 import Ec2, Ec2Error
from wattherd.cloud.memory import Instance
from wattherd.cloud.prices import PriceBook
from wattherd.common.formatting import count, money
from wattherd.site.pools import Pool


def probe_pool(pool: Pool, folder: Path) -> tuple[bool, str]:
    """Whether its prices can be had and EC2 would launch in each region, and the words for that."""
    ec2 = Ec2("trial")
    book = PriceBook(pool, folder, ec2)
    troubles = book.refresh()
    offers = sorted(book.prices.offers(pool), key=lambda offer: offer.usd_per_hour)
    if troubles or not offers:
        return False, troubles[0] if troubles else "its regions offer none of its types; check types and subnets"
    for offer in {(each.region, each.kind.arch): each for each in reversed(offers)}.values():
        instance = Instance.of(pool, "trial", "trial", offer, "", 0.0)
        try:
            ec2.listing(instance.place)
            ec2.launch(instance, pool, "", dry_run=True)
        except Ec2Error as error:
            if error.code != "DryRunOperation":
                return False, str(error)
    cheapest = f"{offers[0]}, at {money(offers[0].usd_per_hour)} an hour"
    if pool.max_usd_per_hour is not None and offers[0].usd_per_hour > pool.max_usd_per_hour:
        return False, f"even {cheapest}, is over max_usd_per_hour; raise that, or add smaller types"
    return True, f"may launch; {count(len(offers), 'offer')}, the cheapest {cheapest}"
