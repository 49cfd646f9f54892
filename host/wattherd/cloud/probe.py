"""Tries a pool for `wattherd check`, without launching anything."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wattherd.cloud.ec2 import Ec2, image_for
from wattherd.cloud.lifecycle import Ec2Error
from wattherd.cloud.offers import Offer
from wattherd.cloud.prices import PriceBook
from wattherd.cloud.ssh import Keyring
from wattherd.cloud.state import AccountRegion, Instance, Launch
from wattherd.common.formatting import count, money, some
from wattherd.site.pools import AMAZON_LINUX, Pool

MAX_USER_DATA_BYTES = 16_384


def probe_pool(pool: Pool, folder: Path) -> tuple[bool, str]:
    """Try a pool's prices, and a dry-run launch in each region. Return success and a message."""
    ec2 = Ec2("trial")
    book = PriceBook(pool, folder, ec2)
    errors = book.refresh()
    offers = sorted(book.offers(), key=lambda offer: offer.usd_per_hour)
    if errors or not offers:
        return False, errors[0] if errors else "its regions offer none of its types; check types and subnets"
    if refusal := _try_launches(ec2, pool, offers):
        return False, refusal
    cheapest = f"{offers[0]}, at {money(offers[0].usd_per_hour)} an hour"
    if pool.max_usd_per_hour is not None and offers[0].usd_per_hour > pool.max_usd_per_hour:
        return False, f"even {cheapest}, is over max_usd_per_hour; raise that, or add smaller types"
    if types := _without_gpu_driver(pool, offers):
        cure = "give an image that has one, install it in setup, or leave such types out"
        return False, f"the default image has no driver for the GPUs of {some(types)}; {cure}"
    faults = (ec2.why_isolated(pool, AccountRegion.of(pool, region)) for region in pool.regions)
    note = next((f". But {fault}" for fault in faults if fault and pool.max_instances > 1), "")
    return True, f"may launch; {count(len(offers), 'offer')}, the cheapest {cheapest}{note}"


def _try_launches(ec2: Ec2, pool: Pool, offers: Sequence[Offer]) -> str:
    """Return why EC2 would not launch the cheapest offer of some region and architecture, or "" if it would."""
    for offer in {(each.region, each.kind.arch): each for each in reversed(offers)}.values():
        instance = Instance.of(pool, "trial", "trial", offer, "", 0.0)
        user_data = _user_data(instance, pool)
        if (excess := len(user_data.encode()) - MAX_USER_DATA_BYTES) > 0:
            return f"setup and stop_command are {excess:,} bytes too long for EC2's user data; shorten them"
        try:
            ec2.listing(instance.place)
            ec2.launch(instance, pool, user_data, dry_run=True)
        except Ec2Error as error:
            if error.code != "DryRunOperation":
                return str(error)
    return ""


def _user_data(instance: Instance, pool: Pool) -> str:
    """Return the pool's longest user data, which is that of a launch of all its instances."""
    instance = replace(instance, launch=Launch(instance.token, tuple(pool.node_names) or (instance.name,)))
    with tempfile.TemporaryDirectory() as folder:
        keyring = Keyring(Path(folder))
        keyring.make(instance.token)
        return keyring.user_data(instance, pool)


def _without_gpu_driver(pool: Pool, offers: Sequence[Offer]) -> list[str]:
    """Return the types with GPUs that would boot the default image, with no `setup` that could install a driver."""
    bare = (offer for offer in offers if image_for(offer, pool) == AMAZON_LINUX and not pool.setup)
    return sorted({offer.type for offer in bare if offer.kind.gpus})
