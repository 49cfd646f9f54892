"""The message that tells the site's present state."""

from collections.abc import Mapping
from datetime import UTC, datetime

from wattherd.model.describe import count_running, lowest_limit_in_force
from wattherd.model.snapshot import Snapshot
from wattherd.model.verdict import site_verdict
from wattherd.mqtt.caps import own_caps
from wattherd.site import Site
from wattherd.store.history import JOULES_PER_KWH
from wattherd.store.totals import Totals

MAX_STATE_LETTERS = 255
"""Home Assistant takes no longer state."""
MAX_ALARMS = 20


def state_message(site: Site, snapshot: Snapshot, totals: Totals | None, tasks: Mapping[str, int]) -> dict[str, object]:
    """Return the fields that the entities show. What is not known is None, and never zero."""
    status, cap = snapshot.status, next(iter(own_caps(snapshot)), None)
    limit = lowest_limit_in_force(site, status)
    verdict = site_verdict(site, snapshot, healthy=True, needs_attention=bool(snapshot.alarms))
    watts = {
        "building_watts": status.building_watts,
        "office_watts": status.office_watts,
        "cluster_watts": status.cluster_watts,
        "limit_watts": limit.watts if limit else None,
        "budget_watts": status.budget_watts,
        "cap_watts": min(cap.watts or 0, site.full_watts) if cap else None,
    }
    joules = {name: totals and getattr(totals, f"{name}_joules") for name in ("cluster", "import", "export")}
    return {
        **{field: None if value is None else round(value) for field, value in watts.items()},
        **{f"{name}_kwh": value and round(value / JOULES_PER_KWH, 6) for name, value in joules.items()},
        "cost": round(totals.cost - totals.credit, 6) if totals and totals.is_priced else None,
        "nodes_running": count_running(status),
        "tasks_running": tasks.get("running"),
        "tasks_waiting": tasks.get("waiting"),
        "alarms": len(snapshot.alarms),
        "alarm_texts": [alarm.text for alarm in snapshot.alarms[:MAX_ALARMS]],
        "verdict": verdict.text[:MAX_STATE_LETTERS],
        "problem": verdict.tone in ("warn", "bad"),
        "cap_ends": datetime.fromtimestamp(round(cap.end), UTC).isoformat() if cap else None,
    }
