"""The metrics for Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar, get_args

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from wattherd.control.messages import State
from wattherd.model.hardware import device_statuses
from wattherd.model.snapshot import Snapshot
from wattherd.model.verdict import Verdict
from wattherd.site import Site
from wattherd.store.totals import Totals

Subject = TypeVar("Subject")


class SnapshotCollector(Collector):
    """Turns one snapshot into metrics. A value that is not known is left out, and never given as zero."""

    def __init__(self, snapshot: Snapshot, healthy: bool, task_counts: Mapping[str, int], verdict: Verdict) -> None:
        self._is_safe = verdict.tone in ("good", "info")
        self._snapshot, self._healthy, self._task_counts = snapshot, healthy, task_counts

    def collect(self) -> Iterator[Metric]:
        snapshot, status = self._snapshot, self._snapshot.status
        yield from _metrics(
            [({}, snapshot)],
            control_up=("1 while the control loop turns", lambda _: self._healthy),
            safe=("1 while every rule is met and enforced on fresh readings, with no alarm", lambda _: self._is_safe),
            building_watts=("The building's draw", lambda s: s.status.building_watts),
            office_watts=("The draw of all but the nodes", lambda s: s.status.office_watts),
            cluster_watts=("The nodes' draw", lambda s: s.status.cluster_watts),
            budget_watts=("The most that the nodes may draw", lambda s: s.status.budget_watts),
            alarms=("Things that need a person", lambda s: len(s.alarms)),
            overrides=("Overrides in force", lambda s: sum(each.active(status.time) for each in s.overrides)),
            paused=("1 while control is paused", lambda s: s.paused),
            dry_run=("1 during a dry run", lambda s: s.dry_run),
        )
        yield from _metrics(
            [({"limit": str(number), "name": limit.name}, limit) for number, limit in enumerate(status.limits, 1)],
            limit_watts=("Each limit", lambda limit: limit.watts),
            limit_active=("1 within the limit's days and hours", lambda limit: limit.active),
            window_mean_watts=("The window's measured mean so far", lambda limit: limit.mean_watts),
            window_forecast_watts=("The mean at which the window will end", lambda limit: limit.forecast_watts),
        )
        states = Counter(node.state for node in status.nodes)
        yield from _metrics([({"state": s}, states[s]) for s in get_args(State)], nodes=("Nodes by state", float))
        yield from _metrics(
            [({"node": node.name}, node) for node in status.nodes],
            node_running=("1 while the node runs", lambda node: node.state == "running"),
            node_watts=("Each node's draw", lambda node: node.watts),
            node_duty_ratio=("The share of time for which jobs may run", lambda node: node.duty),
            node_recent_starts=("Starts in the last 24 hours", lambda node: node.starts_today),
        )
        devices = list(device_statuses(snapshot.hardware))
        yield from _metrics(
            [({"node": each.node, "gpu": str(each.number)}, each) for each in devices if each.kind == "gpu"],
            gpu_watts=("Each card's draw", lambda card: card.watts),
            gpu_limit_watts=("The card's power limit in force", lambda card: card.limit_watts),
            gpu_utilization_ratio=("The share of time for which the card works", lambda card: card.utilization),
        )
        yield from _metrics(
            [({"node": each.node}, each) for each in devices if each.kind == "cpu"],
            cpu_watts=("The draw of a node's processors", lambda processors: processors.watts),
            cpu_limit_watts=("The processors' power limit in force", lambda processors: processors.limit_watts),
        )
        yield from _metrics(
            [({"meter": meter.name}, meter) for meter in snapshot.meters],
            meter_watts=("The meter's last reading", lambda meter: None if meter.error else meter.watts),
            meter_last_contact_timestamp_seconds=("When the last reading came", lambda meter: meter.last_contact),
            meter_errors_total=("Failed reads", lambda meter: meter.errors),
        )
        yield from _metrics(
            [({"meter": each.name}, each.timing) for each in status.meter_findings if each.source != "assumed"],
            meter_delay_seconds=("How late the meter is, as learnt or stated", lambda timing: timing.delay_seconds),
            meter_average_seconds=("The span that the meter averages, or 0", lambda timing: timing.average_seconds),
        )
        yield from _metrics(
            [({"meter": each.name}, each) for each in status.meter_findings],
            meter_refresh_seconds=("Time between values, or 0", lambda finding: finding.timing.refresh_seconds),
            meter_reserve_watts=("What the meter's timing costs the nodes", lambda finding: finding.reserve_watts),
        )
        yield from _metrics(
            [({"board": board.name}, board) for board in snapshot.boards],
            board_silent_seconds=("Time since the last contact", lambda board: board.silent_seconds),
        )
        pools, instances = (snapshot.cloud.pools, snapshot.cloud.instances) if snapshot.cloud else ((), ())
        rates = {pool.name: [each.usd_per_hour for each in instances if each.pool == pool.name] for pool in pools}
        yield from _metrics(
            [({"pool": pool.name}, pool) for pool in pools],
            cloud_instances=("Instances that are rented", lambda pool: len(rates[pool.name])),
            cloud_hourly_usd=("What the instances cost an hour", lambda pool: sum(rates[pool.name])),
            cloud_today_usd=("Spent today", lambda pool: pool.today_usd),
            cloud_month_usd=("Spent this month", lambda pool: pool.month_usd),
            cloud_month_saved_usd=("Saved this month against on-demand", lambda pool: pool.month_saved_usd),
        )
        yield from _metrics([({"state": s}, n) for s, n in self._task_counts.items()], tasks=("Tasks by state", float))


class TotalsCollector(Collector):
    """Turns the running totals into counters. Money and CO2 are left out at a site that has no figures for them."""

    def __init__(self, totals: Totals | None, site: Site) -> None:
        self._totals, self._site = totals, site

    def collect(self) -> Iterator[Metric]:
        totals, tariff = self._totals, self._site.tariff
        yield from _metrics(
            [({}, totals)] if totals else [],
            cluster_energy_joules_total=("The nodes' energy", lambda t: t.cluster_joules),
            import_energy_joules_total=("The energy that the building has taken", lambda t: t.import_joules),
            export_energy_joules_total=("The energy that the building has given back", lambda t: t.export_joules),
            unpriced_energy_joules_total=("The nodes' energy that had no known price", lambda t: t.unpriced_joules),
            work_seconds_total=("The work done, in seconds of a node of speed 1", lambda t: t.work_seconds),
            co2_grams_total=("The CO2 of the nodes' energy", lambda t: t.co2_grams or None),
        )
        yield from _metrics(
            [({"currency": tariff.currency if tariff else ""}, totals)] if totals and totals.is_priced else [],
            energy_cost_total=("What the nodes' energy has cost", lambda t: t.cost),
            energy_credit_total=("What the nodes' energy has earned at negative prices", lambda t: t.credit),
        )


def _metrics(
    subjects: Sequence[tuple[dict[str, str], Subject]], **rows: tuple[str, Callable[[Subject], float | None]]
) -> Iterator[Metric]:
    """Yield a metric for each row of help text and value, with a sample for each subject under its labels."""
    for short_name, (meaning, value_of) in rows.items():
        name = f"wattherd_{short_name}"
        metric = Metric(name.removesuffix("_total"), f"{meaning}.", "counter" if name.endswith("_total") else "gauge")
        for labels, subject in subjects:
            if (value := value_of(subject)) is not None:
                metric.add_sample(name, labels, value)
        yield metric
