"""What the control process tells the web process about the present."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from wattherd.control.messages import Status
from wattherd.model.cloud_status import CloudStatus
from wattherd.model.interfaces import BoardHealth
from wattherd.model.overrides import Override
from wattherd_scheduler.protocol.hardware import HardwareReport


class Incident(NamedTuple):
    """An alarm from any part, with the time at which it began."""

    key: str
    text: str
    since: float


def headline(alarm_text: str) -> str:
    """Return an alarm's first clause, which says what is wrong. The rest, on effects and cures, ends with the alarm."""
    return re.split(r"[.;] ", alarm_text, maxsplit=1)[0].rstrip(".")


class MeterState(NamedTuple):
    """How the reading of one meter is going."""

    name: str
    measures: str
    watts: float | None
    """The last good reading, however old."""
    last_contact: float | None
    error: str
    """Why the last read failed. It is empty if it did not."""
    errors: int


class Snapshot(NamedTuple):
    """The whole site after one turn of the control loop."""

    status: Status
    alarms: tuple[Incident, ...]
    """The alarms of the controller and of every other part."""
    overrides: tuple[Override, ...]
    """The overrides that are in force or planned."""
    paused: bool
    dry_run: bool
    dry_run_fixed: bool
    """Whether the host was started with --dry-run, which only a restart ends."""
    meters: tuple[MeterState, ...]
    boards: tuple[BoardHealth, ...]
    busy: Mapping[str, float]
    """The share of each running node's cores that has a task. A node that is left out is idle."""
    cloud: CloudStatus | None = None
    """The pools and their instances, or None for a site with no pools."""
    hardware: Mapping[str, HardwareReport] = {}
    """What each running node's agent reports of its cards and processors."""
