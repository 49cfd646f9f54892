"""What goes into the history and what comes out. Times are seconds since the epoch."""

from typing import Literal, NamedTuple

from wattherd.errors import UserError


class HistoryError(UserError):
    """The history cannot be read or written now. Control goes on."""


class ReadingRecord(NamedTuple):
    """One value from a meter."""

    time: float
    meter: str
    watts: float


class Sample(NamedTuple):
    """The site's mean draw from `time` for `seconds`."""

    time: float
    seconds: float
    office: float
    """The watts of all but the nodes, less solar."""
    cluster: float
    uncontrolled: float
    """What the cluster would have drawn with every node on and its work at full speed."""
    running: float = 0.0
    limit_watts: float | None = None
    """The lowest limit on the whole building that was in force."""
    work: float = 0.0
    """The work done in a second, on the scale of the nodes' `speed`."""


class Point(NamedTuple):
    """Means over one step of a chart. The building is `office + cluster`; without control, `office + uncontrolled`."""

    time: float
    seconds: float
    """How much of the step was measured."""
    office: float
    cluster: float
    uncontrolled: float
    running: float
    limit_watts: float | None
    top: float
    """The building's highest reading."""
    work: float = 0.0


class WindowMean(NamedTuple):
    """The mean draw over the window that begins at `start`."""

    start: float
    watts: float


class Peaks(NamedTuple):
    """The highest window means of a period."""

    building: WindowMean
    uncontrolled: WindowMean
    office: WindowMean


class Energy(NamedTuple):
    office_kwh: float
    cluster_kwh: float
    uncontrolled_kwh: float
    measured_seconds: float


class DecisionRecord(NamedTuple):
    """One start, stop or change of duty."""

    time: float
    action: Literal["start", "stop", "duty"]
    node: str
    """The node's name. It is empty for a change of duty, which is one record for all its nodes."""
    detail: str
    """What a change of duty set, such as "pc01, pc02 to 40%"."""
    reason: str
    dry_run: bool = False
    id: int = 0


class AuditRecord(NamedTuple):
    """One line of the audit log."""

    time: float
    who: str
    what: str
    id: int = 0


Record = ReadingRecord | Sample | DecisionRecord | AuditRecord
