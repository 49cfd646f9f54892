"""The offers that `cloud advise` compares, and its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wattherd.cloud.ec2 import Ec2
from wattherd.cloud.estimates import CostEstimate, JobTimes, estimate, ranking
from wattherd.cloud.offers import BURSTABLE, Offer, PriceList, is_among
from wattherd.cloud.prices import PriceBook
from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.site.pools import Pool
from wattherd_scheduler.api.cloud import CloudJob


def live_offers(pools: Sequence[Pool], folder: Path) -> tuple[list[Offer], list[str]]:
    """And what went wrong on the way, if something came of it even so."""
    offers: list[Offer] = []
    troubles: list[str] = []
    for pool in pools:
        book = PriceBook(pool, folder, Ec2())
        troubles += book.refresh()
        offers += _steady(book.prices.offers(pool), pool)
    if troubles and not offers:
        raise UserError(f"{troubles[0]}; or give a file of prices with --prices")
    return offers, troubles


def filed_offers(prices: PriceList, pools: Sequence[Pool]) -> list[Offer]:
    if not prices.kinds:
        cure = "add a file with the columns instance_type, region, vcpus, memory_gib, arch and on_demand_usd_per_hour"
        raise UserError(f"the price files do not say how large each type is; {cure}")
    return [offer for pool in pools for offer in _steady(prices.offers(pool), pool)]


def advise(offers: Sequence[Offer], job: CloudJob, work: JobTimes, top: int) -> dict[str, Any]:
    if not offers:
        raise UserError("no price is known for these types in these regions; name others with --type and --region")
    fitting = [offer for offer in offers if offer.kind.slots(job)]
    ranked = ranking(work, fitting)
    if not ranked:
        why = "ever finishes the job between revocations" if fitting else "has what the job needs"
        types = some(sorted({offer.type for offer in fitting or offers}))
        raise UserError(f"none of {types} {why}; ask for less, or name other types with --type")
    on_demand = next((one for one in ranked if one.offer.market == "on-demand"), None)
    return {
        "compared": len(ranked),
        "choices": [_choice(one, work) for one in ranked[:top]],
        "cheapest_on_demand": on_demand and _choice(on_demand, work),
    }


def _steady(offers: Sequence[Offer], pool: Pool) -> list[Offer]:
    """Burstable types count only where they are asked for."""
    return [offer for offer in offers if pool.types != ("*",) or not is_among(offer.type, BURSTABLE)]


def _choice(one: CostEstimate, work: JobTimes) -> dict[str, Any]:
    offer, price = one.offer, one.offer.on_demand_usd_per_hour
    full = estimate(work, offer._replace(usd_per_hour=price, revocations_per_hour=0.0)).usd if price else None
    return {
        **{key: getattr(offer, key) for key in ("type", "region", "zone", "market", "usd_per_hour")},
        **offer.kind._asdict(),
        "revocations_per_hour": offer.revocations_per_hour,
        **{key: getattr(one, key) for key in ("run_seconds", "checkpoint_seconds", "lost_seconds", "interval_seconds")},
        "seconds": one.seconds,
        "usd": one.usd,
        "on_demand_usd": full,
        "saving": 1 - one.usd / full if full else None,
    }
