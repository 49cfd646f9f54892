"""The present in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping

from wattherd.model.snapshot import Snapshot

Samples = Iterable[tuple[Mapping[str, object], float | None]]
STATES = ("stopped", "pending", "running")


def exposition(snapshot: Snapshot, healthy: bool, jobs: Mapping[str, int]) -> str:
    """A value that is not known is left out, and never given as zero."""
    status = snapshot.status
    limits = [({"limit": n, "name": limit.name}, limit) for n, limit in enumerate(status.limits, 1)]
    nodes = [({"node": node.name}, node) for node in status.nodes]
    meters = [({"meter": meter.name}, meter) for meter in snapshot.meters]
    findings = [({"meter": each.name}, each) for each in status.meter_findings]
    known = [(labels, each.timing) for labels, each in findings if each.source != "assumed"]
    boards = [({"board": board.name}, board) for board in snapshot.boards]
    cloud = snapshot.cloud
    pools = [({"pool": pool.name}, pool) for pool in cloud.pools] if cloud else []
    rented = [(k, [each for each in cloud.instances if each.pool == v.name]) for k, v in pools] if cloud else []
    single = {
        "control_up": ("1 while the control loop turns", healthy),
        "building_watts": ("The building's draw", status.building_watts),
        "office_watts": ("The draw of all but the nodes", status.office_watts),
        "cluster_watts": ("The nodes' draw", status.cluster_watts),
        "budget_watts": ("The most that the nodes may draw", status.budget_watts),
        "alarms": ("Things that need a person", len(snapshot.alarms)),
        "overrides": ("Overrides in force", sum(each.active(status.time) for each in snapshot.overrides)),
        "paused": ("1 while control is paused", snapshot.paused),
        "dry_run": ("1 during a dry run", snapshot.dry_run),
    }
    labelled: dict[str, tuple[str, Samples]] = {
        "limit_watts": ("Each limit", [(k, v.watts) for k, v in limits]),
        "limit_active": ("1 within the limit's days and hours", [(k, v.active) for k, v in limits]),
        "window_mean_watts": ("The window's measured mean so far", [(k, v.mean_watts) for k, v in limits]),
        "window_forecast_watts": ("The mean at which it will end", [(k, v.forecast_watts) for k, v in limits]),
        "nodes": ("Nodes by state", [({"state": s}, sum(v.state == s for _, v in nodes)) for s in STATES]),
        "node_running": ("1 while the node runs", [(k, v.state == "running") for k, v in nodes]),
        "node_watts": ("Each node's draw", [(k, v.watts) for k, v in nodes]),
        "node_duty_ratio": ("The share of time for which jobs may run", [(k, v.duty) for k, v in nodes]),
        "node_recent_starts": ("Starts in the last 24 hours", [(k, v.starts_today) for k, v in nodes]),
        "meter_watts": ("The last reading", [(k, None if v.error else v.watts) for k, v in meters]),
        "meter_last_contact_timestamp_seconds": ("When it came", [(k, v.last_contact) for k, v in meters]),
        "meter_errors_total": ("Failed reads", [(k, v.errors) for k, v in meters]),
        "meter_delay_seconds": ("How late it is, as learnt or stated", [(k, v.delay_seconds) for k, v in known]),
        "meter_average_seconds": ("What it averages over, or 0", [(k, v.average_seconds) for k, v in known]),
        "meter_refresh_seconds": ("Time between values, or 0", [(k, v.timing.refresh_seconds) for k, v in findings]),
        "meter_reserve_watts": ("What its timing costs the nodes", [(k, v.reserve_watts) for k, v in findings]),
        "board_silent_seconds": ("Time since the last contact", [(k, v.silent_seconds) for k, v in boards]),
        "cloud_instances": ("Instances that are rented", [(k, len(v)) for k, v in rented]),
        "cloud_hourly_usd": ("What they cost an hour", [(k, sum(i.usd_per_hour for i in v)) for k, v in rented]),
        "cloud_today_usd": ("Spent today", [(k, v.today_usd) for k, v in pools]),
        "cloud_month_usd": ("Spent this month", [(k, v.month_usd) for k, v in pools]),
        "cloud_month_saved_usd": ("Saved this month against on-demand", [(k, v.month_saved_usd) for k, v in pools]),
        "tasks": ("Tasks by state", [({"state": state}, number) for state, number in jobs.items()]),
    }
    families: dict[str, tuple[str, Samples]]
    families = {name: (meaning, [({}, value)]) for name, (meaning, value) in single.items()}
    families |= labelled
    return "".join(line for name, family in families.items() for line in _family(f"wattherd_{name}", *family))


def _family(name: str, meaning: str, samples: Samples) -> Iterator[str]:
    yield f"# HELP {name} {meaning}.\n# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{key}="{_escaped(str(text))}"' for key, text in labels.items())
            yield f"{name}{f'{{{pairs}}}' if pairs else ''} {float(value):.13g}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
