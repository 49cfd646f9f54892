"""`wattherd cloud`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from pydantic import ValidationError

from wattherd.cli import job_values as kinds
from wattherd.cli.options import json_option, print_json, site_option
from wattherd.cloud.estimates import Choice, JobTimes, compare_offers
from wattherd.cloud.prices import live_offers, offers_from_files, read_prices
from wattherd.common.formatting import aligned, count, duration, money
from wattherd.errors import UserError
from wattherd.site import read_site
from wattherd.site.faults import explain
from wattherd.site.pools import Pool
from wattherd_scheduler.api.cloud import CloudJob
from wattherd_scheduler.api.nodes import arch_name

OPTIONS = {"regions": "--region", "types": "--type", "speeds": "--speed", "revocations_per_hour": "--revocations"}
HEADINGS = ("TYPE", "WHERE", "MARKET", "AN HOUR", "RUN", "CHECKPOINTS", "LOST", "COST", "SAVING")


def _speed(text: str) -> tuple[str, float]:
    type, _, number = text.partition("=")
    try:
        return type.strip(), float(number)
    except ValueError:
        raise ValueError("is not a type and its speed; write it as 'c7g.*=1.3'") from None


@click.group()
def cloud() -> None:
    """Cloud capacity for jobs that cannot wait."""


@cloud.command()
@click.option("-t", "--time", "seconds", type=kinds.TIME, default="1h", show_default=True, help="Run time at speed 1.")
@click.option("-N", "--nodes", "width", type=click.IntRange(1, 1000), default=1, help="Its instances, all at once.")
@click.option("-c", "--cores", type=click.IntRange(1), default=1, help="The vCPUs that it needs on each instance.")
@click.option("--mem", "memory_mb", type=kinds.MEMORY, default=0, help="Its memory: 500M, 4G.")
@click.option("--gpus", type=click.IntRange(0), default=0, help="Its GPUs.")
@click.option("--arch", type=click.Choice(["x86_64", "amd64", "aarch64", "arm64"]), help="Only this architecture.")
@click.option("--checkpoint-cost", type=kinds.TIME, default="5s", show_default=True, help="The time of one checkpoint.")
@click.option("--no-checkpoint", is_flag=True, help="The job starts again when its instance is revoked.")
@click.option("--prepare-time", type=kinds.TIME, help="The run time of a preparation step that comes first.")
@click.option("--region", "regions", multiple=True, help="Compare these regions.")
@click.option("--type", "types", multiple=True, help="Compare these types: c7g.large, 'c6*.12xlarge'.")
@click.option("--speed", "speeds", type=kinds.Parsed("type=speed", _speed), multiple=True, help="'c7g.*=1.3'.")
@click.option("--revocations", "revocations_per_hour", type=float, help="An hour, on every spot offer.")
@click.option("--prices", multiple=True, type=click.Path(path_type=Path), help="Read this file, and do not ask AWS.")
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="How many to show.")
@site_option
@json_option
@click.pass_context
def advise(context: click.Context, /, **given: Any) -> None:
    """Rank instance types, regions and markets by the cost of a whole job.

    It compares what the site file's pools allow, unless options say otherwise.

    Example: wattherd cloud advise -c 48 -t 6h --region eu-west-1 --region us-east-1
    """
    path, prices = given["site_path"], read_prices(given["prices"]) if given["prices"] else None
    is_named = context.get_parameter_source("site_path") != ParameterSource.DEFAULT
    priced = sorted({region for region, _ in prices.on_demand.keys() | prices.spot.keys()}) if prices else []
    pools = _pools(read_site(path).pools if is_named or path.exists() else (), given, priced)
    offers, errors = (offers_from_files(prices, pools), []) if prices else live_offers(pools, path.parent)
    if rate := given["revocations_per_hour"]:
        offers = [offer._replace(revocations_per_hour=rate) if offer.market == "spot" else offer for offer in offers]
    job = CloudJob("", "", given["cores"], given["memory_mb"], {"gpu": given["gpus"]}, arch_name(given["arch"] or ""))
    cost = None if given["no_checkpoint"] else given["checkpoint_cost"]
    start = pools[0].boot_seconds + (cost or 0.0)
    work = JobTimes(given["seconds"], cost, start, given["prepare_time"] or 0.0, given["width"])
    choices, top = compare_offers(offers, job, work), given["top"]
    on_demand = next((choice for choice in choices if choice.estimate.offer.market == "on-demand"), None)
    for error in errors:
        click.echo(f"Some prices are missing: {error}", err=True)
    if given["as_json"]:
        best, cheapest = [_as_json(choice) for choice in choices[:top]], on_demand and _as_json(on_demand)
        print_json({"compared": len(choices), "choices": best, "cheapest_on_demand": cheapest})
    else:
        _print_table(choices, top, on_demand)


def _pools(pools: Sequence[Pool], given: dict[str, Any], priced_regions: Sequence[str]) -> list[Pool]:
    """Return the site's pools, or else one that allows everything, as the options change them."""
    changes = {key: given[key] for key in OPTIONS if given[key] not in (None, ())}
    for key in changes.keys() & {"regions", "types"}:
        changes[key] = [word.strip().lower() for text in changes[key] for word in text.split(",")]
    if not (pools or priced_regions or "regions" in changes):
        raise UserError("no region is named; give --region eu-west-1, --prices FILE, or a --site that has [[pools]]")
    anything = {"name": "any", "regions": priced_regions, "types": "*", "max_usd_per_day": 0, "max_usd_per_month": 0}
    tables = [pool.model_dump() for pool in pools] or [anything]
    try:
        speeds = dict(given["speeds"])
        return [Pool.model_validate({**each, **changes, "speeds": each.get("speeds", {}) | speeds}) for each in tables]
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise UserError(f"{OPTIONS[str(error['loc'][0])]} {explain(error, Pool)}") from None


def _as_json(choice: Choice) -> dict[str, object]:
    estimate, offer = choice.estimate, choice.estimate.offer
    times = ("run_seconds", "checkpoint_seconds", "lost_seconds", "interval_seconds", "seconds")
    return {
        **{key: getattr(offer, key) for key in ("type", "region", "zone", "market", "usd_per_hour")},
        **offer.kind._asdict(),
        "revocations_per_hour": offer.revocations_per_hour,
        **{key: getattr(estimate, key) for key in times},
        "instances": estimate.instances,
        "usd": estimate.usd,
        "on_demand_usd": choice.on_demand_usd,
        "saving": choice.saving,
    }


def _print_table(choices: Sequence[Choice], top: int, on_demand: Choice | None) -> None:
    click.echo("\n".join(aligned([HEADINGS, *map(_row, choices[:top])])))
    click.echo(f"\nThe cheapest of {count(len(choices), 'choice')}. Savings are against the same type on demand.")
    if (instances := choices[0].estimate.instances) > 1:
        click.echo(f"Prices and costs are for all {instances} instances, of which any may be revoked.")
    if on_demand:
        offer, usd = on_demand.estimate.offer, on_demand.estimate.usd
        click.echo(f"The cheapest on demand is {offer.type} in {offer.region}, at {money(usd)}.")


def _row(choice: Choice) -> tuple[str, ...]:
    one, offer = choice.estimate, choice.estimate.offer
    times = (duration(round(seconds)) for seconds in (one.run_seconds, one.checkpoint_seconds, one.lost_seconds))
    saving = "-" if choice.saving is None or offer.market != "spot" else f"{choice.saving:.0%}"
    where = offer.zone if offer.zone.startswith(offer.region) else f"{offer.region} {offer.zone}".strip()
    return offer.type, where, offer.market, money(offer.usd_per_hour * one.instances), *times, money(one.usd), saving
