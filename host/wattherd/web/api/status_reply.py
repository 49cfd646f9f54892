"""The reply of `GET /api/status`. The names of these fields are released, so none may change."""

from typing import Literal, NamedTuple

from wattherd.control.messages import MeterTiming, ReasonCode, State
from wattherd.model import describe
from wattherd.model.cloud_status import CloudStatus
from wattherd.model.interfaces import BoardHealth
from wattherd.model.meter_timing import describe_finding
from wattherd.model.overrides import OverrideKind, period
from wattherd.model.snapshot import Incident, MeterState, Snapshot
from wattherd.site import Site


class LimitReply(NamedTuple):
    """A `LimitStatus`, with what to call its mean and the verdict if it is not held."""

    name: str
    watts: float
    window_minutes: float
    rolling: bool
    active: bool
    mean_watts: float | None
    forecast_watts: float | None
    ends: float | None
    measured_since: float | None
    mean_title: str
    verdict: str | None


class NodeReply(NamedTuple):
    """A `NodeStatus`, with the share of its cores that has a task."""

    name: str
    state: State
    heading: Literal["up", "down"] | None
    duty: float
    watts: float
    starts_today: int
    reason: str
    busy: float


class MeterFindingReply(NamedTuple):
    """A `MeterFinding`, with the same in words."""

    name: str
    timing: MeterTiming
    source: Literal["assumed", "learnt", "stated"]
    has_counter: bool
    reserve_watts: float
    text: str


class OverrideReply(NamedTuple):
    """An `Override`, with what it does and for how long in words."""

    kind: OverrideKind
    who: str
    end: float
    start: float
    watts: float | None
    nodes: tuple[str, ...]
    state: Literal["on", "off"] | None
    note: str
    id: int
    title: str
    period: str


class StatusReply(NamedTuple):
    """The controller's `Status`, and the rest of the `Snapshot`."""

    site: str
    timezone: str
    summary: str
    time: float
    building_watts: float | None
    office_watts: float | None
    office_peak_watts: float | None
    cluster_watts: float
    budget_watts: float | None
    limit_watts: float | None
    reason: str
    reason_code: ReasonCode
    fallback_duty: float
    paused: bool
    dry_run: bool
    limits: list[LimitReply]
    nodes: list[NodeReply]
    surplus: tuple[str, ...]
    alarms: tuple[Incident, ...]
    overrides: list[OverrideReply]
    meters: tuple[MeterState, ...]
    meter_findings: list[MeterFindingReply]
    boards: tuple[BoardHealth, ...]
    cloud: CloudStatus | None


def status_reply(site: Site, snapshot: Snapshot) -> StatusReply:
    status = snapshot.status
    limit = describe.lowest_limit_in_force(site, status)
    return StatusReply(
        site=site.settings.name,
        timezone=site.settings.timezone,
        summary=describe.summarize_status(site, snapshot),
        time=status.time,
        building_watts=status.building_watts,
        office_watts=status.office_watts,
        office_peak_watts=status.office_peak_watts,
        cluster_watts=status.cluster_watts,
        budget_watts=status.budget_watts,
        limit_watts=limit.watts if limit else None,
        reason=status.reason,
        reason_code=status.reason_code,
        fallback_duty=status.fallback_duty,
        paused=snapshot.paused,
        dry_run=snapshot.dry_run,
        limits=[
            LimitReply(*each, describe.mean_title(site, each), describe.limit_verdict(each)) for each in status.limits
        ],
        nodes=[NodeReply(*node, snapshot.busy.get(node.name, 0.0)) for node in status.nodes],
        surplus=status.surplus,
        alarms=snapshot.alarms,
        overrides=[OverrideReply(*each, each.title, period(each, site, status.time)) for each in snapshot.overrides],
        meters=snapshot.meters,
        meter_findings=[MeterFindingReply(*each, describe_finding(each)) for each in status.meter_findings],
        boards=snapshot.boards,
        cloud=snapshot.cloud,
    )
