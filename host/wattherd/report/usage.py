"""Makes a statement of usage from the ledger's months. Its rows always add up to the cluster's energy. It is pure."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from wattherd.common.formatting import duration
from wattherd.series.localtime import HOUR, MINUTE
from wattherd.store.history import JOULES_PER_KWH
from wattherd.store.usage import Amounts, ClusterMonth, JobsMonth

Grouping = Literal["user", "account", "month"]
Kind = Literal["jobs", "others", "idle", "cluster"]
_KNOWN_SHARE = 1e-6
"""A smaller share of the energy than this is an error of rounding."""


class UsageRow(NamedTuple):
    """One line of a statement. A field by which it is not grouped is empty."""

    kind: Kind
    """Some jobs; all the jobs that have no row; the energy that no job used; or the sum of these three."""
    month: str
    user: str
    account: str
    core_hours: float
    gpu_hours: float
    kwh: float
    estimated_kwh: float
    """The part of `kwh` that no card has measured."""
    cost: float | None
    """The cost of the energy that had a price, or null if none had."""
    unpriced_kwh: float
    co2_kg: float | None
    unrated_kwh: float
    """The energy for which no figure of CO2 was known."""
    cloud_usd: float
    """The jobs' share of the hours of cloud instances, at the prices that wattherd saw."""


def usage_rows(
    jobs: Sequence[JobsMonth],
    cluster: Sequence[ClusterMonth],
    by: Collection[Grouping],
    is_shown: Callable[[JobsMonth], bool],
) -> list[UsageRow]:
    """Return the rows of each month, the newest first, or of the whole period. Jobs that are not shown share a row."""
    blocks = defaultdict[str, dict[tuple[Kind, str, str], list[Amounts]]](lambda: defaultdict(list))
    for month, entries, idle in _shared_out(jobs, cluster):
        block = blocks[month if "month" in by else ""]
        block["idle", "", ""].append(idle)
        for entry in entries:
            user, account = entry.payer.owner * ("user" in by), entry.payer.account * ("account" in by)
            block[("jobs", user, account) if is_shown(entry) else ("others", "", "")].append(entry.amounts)
    rows = []
    for month, block in sorted(blocks.items(), reverse=True):
        keys = sorted(block, key=lambda key: (("jobs", "others", "idle").index(key[0]), key))
        rows += [_row(kind, month, user, account, block[kind, user, account]) for kind, user, account in keys]
        rows.append(_row("cluster", month, "", "", [part for parts in block.values() for part in parts]))
    return rows


def _shared_out(
    jobs: Sequence[JobsMonth], cluster: Sequence[ClusterMonth]
) -> Iterator[tuple[str, list[JobsMonth], Amounts]]:
    """Yield each month with its jobs and its idle energy. Where the jobs claim more than was drawn, all get less."""
    drawn, by_month = {each.month: each.amounts for each in cluster}, defaultdict(list)
    for entry in jobs:
        by_month[entry.month].append(entry)
    for month in drawn.keys() | by_month.keys():
        whole, claimed = drawn.get(month, Amounts()), Amounts.total(entry.amounts for entry in by_month[month])
        factor = whole.joules / claimed.joules if claimed.joules > whole.joules else 1.0
        entries = [entry._replace(amounts=entry.amounts.with_energy_times(factor)) for entry in by_month[month]]
        idle = whole.minus(claimed.with_energy_times(factor))
        yield month, entries, idle._replace(core_seconds=0.0, gpu_seconds=0.0, cloud_usd=0.0, card_joules=0.0)


def _row(kind: Kind, month: str, user: str, account: str, parts: Sequence[Amounts]) -> UsageRow:
    def kwh(joules: float) -> float:
        return max(0.0, joules) / JOULES_PER_KWH

    def is_known(unknown_joules: float) -> bool:
        return total.joules - unknown_joules > _KNOWN_SHARE * max(1.0, total.joules)

    total = Amounts.total(parts)
    return UsageRow(
        kind,
        month,
        user,
        account,
        core_hours=total.core_seconds / HOUR,
        gpu_hours=total.gpu_seconds / HOUR,
        kwh=kwh(total.joules),
        estimated_kwh=kwh(total.joules - total.card_joules),
        cost=total.cost if is_known(total.unpriced_joules) else None,
        unpriced_kwh=kwh(total.unpriced_joules),
        co2_kg=total.co2_grams / 1000 if is_known(total.unrated_joules) else None,
        unrated_kwh=kwh(total.unrated_joules),
        cloud_usd=total.cloud_usd,
    )


def usage_notes(cluster: Sequence[ClusterMonth], first_day: int) -> list[str]:
    """Return what the reader of a statement must know to trust its figures."""
    total = Amounts.total(each.amounts for each in cluster)
    notes = [
        "Hours are run time: time asleep for the limit does not count.",
        "~ marks an estimate: a job gets what its cards measured, and its cores' share of what its nodes are reckoned"
        " to draw besides. Idle is the rest of the cluster's energy.",
    ]
    if first_day != 1:
        notes.append(f"As on the bill, a month begins on its day {first_day}.")
    if total.unpriced_joules < total.joules:
        notes.append("The cost is that of the energy alone, with no demand charge.")
    gaps = (
        (total.unpriced_joules, "price", "price_per_kwh"),
        (total.unrated_joules, "figure of CO2", "carbon_g_per_kwh"),
    )
    for joules, figure, key in gaps:
        if joules >= total.joules > 0:
            notes.append(f"No {figure} was known. To count it from now on, give {key} or a feed under [tariff].")
        elif joules > 0.001 * total.joules:
            notes.append(
                f"No {figure} was known for {joules / total.joules:.1%} of the energy, which adds nothing there."
            )
    if (unmetered := sum(each.unmetered_seconds for each in cluster)) >= MINUTE:
        away = f"For {duration(unmetered)} the host was stopped or the meters were silent"
        notes.append(f"{away}: the jobs' hours are counted, and no energy.")
    return notes
