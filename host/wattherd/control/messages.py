"""What goes into the controller and what comes out."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

from wattherd.common.formatting import power
from wattherd_scheduler.api.engine import Demand

State = Literal["stopped", "pending", "running"]
ReasonCode = Literal["limit", "cap", "bands", "room", "no_reading", "paused"]
"""What holds the nodes back. "room" says that nothing does."""


class Cap(NamedTuple):
    """A rule from outside the controller, such as an override or a price: at most so many watts for the nodes."""

    watts: float
    """The most that all nodes together may draw, standby included."""
    reason: str


class PlannedCap(NamedTuple):
    """A cap that is known to begin later. The controller stops nodes early enough to meet it at its start."""

    start: float
    """When it begins, in seconds since the epoch. From then on the cap belongs in `Orders.caps`."""
    cap: Cap


class Orders(NamedTuple):
    """What people and outside rules say now."""

    caps: tuple[Cap, ...] = ()
    holds: Mapping[str, Literal["on", "off"]] = MappingProxyType({})
    """A node held on is woken first and never stopped, but is throttled. One held off is stopped."""
    paused: bool = False
    """While this is set, every state and duty stays as it is."""
    free_peak_watts: float = 0.0
    """A window mean that is on the bill already. Limits with `follow_bill` rise to it."""
    planned_caps: tuple[PlannedCap, ...] = ()
    """The caps that begin within the next hour. Later ones may be left out."""


class LimitRange(NamedTuple):
    """The power limits that a node's cards, or its processors, can be given."""

    min_watts: float
    max_watts: float
    """Both are for one card, or for all of a node's processors. They are equal where the draw can only be read."""
    devices: int = 1


class Hardware(NamedTuple):
    """What a node's agent can measure and limit. A node's cards are limited if it has any, and else its processors."""

    gpu: LimitRange | None = None
    cpu: LimitRange | None = None


class Progress(NamedTuple):
    """How far a node's work has come, by its own report."""

    task: str
    """Another name here means other work, of which nothing has been learnt."""
    done: float
    """The share that is done, from 0 to 1."""


class Observation(NamedTuple):
    time: float
    """The time, in seconds since the epoch."""
    watts: Mapping[str, float]
    """The readings that came in since the last observation, by meter. A meter that gave none is left out."""
    nodes: Mapping[str, str]
    """The nodes that came up ("running") or went off ("stopped") since the last observation."""
    demand: Demand | None = None
    """The work that runs and waits. None stands for work without end."""
    orders: Orders = Orders()
    energy_wh: Mapping[str, float] = MappingProxyType({})
    """The counters of imported energy that came with the readings, by meter. A counter may restart at any value."""
    carried: Collection[str] = ()
    """The meters whose value in `watts` is an old one, handed on from an earlier controller. It keeps nodes from being
    shed, but no node starts while it is in use."""
    gpu_watts: Mapping[str, float] = MappingProxyType({})
    """The mean draw of one of a running node's cards since the last decision. A node with no new value is left out."""
    cpu_watts: Mapping[str, float] = MappingProxyType({})
    """The same for all of a node's processors together."""
    hardware: Mapping[str, Hardware] = MappingProxyType({})
    """What agents have found since the last observation. Until a node is named, the site file is believed."""
    progress: Mapping[str, Progress] = MappingProxyType({})
    clock_step_seconds: float = 0.0
    """By how much the clock has been set forward, or back, since the last observation."""


class PastLoad(NamedTuple):
    """The building's mean draw over a span that has ended, from the history or from a utility's export."""

    start: float
    seconds: float
    office_watts: float
    cluster_watts: float


class Reason(NamedTuple):
    """Says why the budget is what it is. It is put into words only when read, which a simulation seldom does."""

    template: str
    watts: tuple[float, ...] = ()
    code: ReasonCode = "limit"

    def __str__(self) -> str:
        return self.template.format(*map(power, self.watts))


class Decision(NamedTuple):
    """The controller's orders, which are to be carried out in the order stop, start, limits, duty."""

    stop: Sequence[str]
    start: Sequence[str]
    """A node may be named again while it is pending: its wake is to be sent again."""
    duty: Mapping[str, float]
    """The duties that change. A node that has just come up is at duty 0 until it is named."""
    grounds: Reason
    reasons: Mapping[str, str]
    """Why each node in `stop` and `start` is there."""
    gpu_limit: Mapping[str, float] = MappingProxyType({})
    """The power limits that change, in watts for each of a node's cards. A node comes up at its highest."""
    cpu_limit: Mapping[str, float] = MappingProxyType({})
    """The same, in watts for all of a node's processors together."""

    @property
    def reason(self) -> str:
        """Return the tightest rule, and what it leaves for the nodes."""
        return str(self.grounds)


class Alarm(NamedTuple):
    """Something that needs a person. It stands in `Status.alarms` for as long as it lasts."""

    key: str
    """This names the incident for as long as it lasts: "meter:mains", "node:pc03", "limit:1"."""
    text: str


class NodeStatus(NamedTuple):
    name: str
    state: State
    heading: Literal["up", "down"] | None
    """The direction of a pending node."""
    duty: float
    watts: float
    starts_today: int
    reason: str
    gpu_limit: float | None = None
    cpu_limit: float | None = None
    """The power limits that were ordered, on a running node that takes one."""
    pace: float | None = None
    """The share of full speed that duty and a power limit together are reckoned to leave, on such a node."""
    unavailable: bool = False
    """It is stopped for a cause of its own, such as a hold, and so cannot be started."""


class LimitStatus(NamedTuple):
    name: str
    watts: float
    window_minutes: float
    rolling: bool
    active: bool
    mean_watts: float | None
    """The window's mean so far, or the last reading for a limit on every reading."""
    forecast_watts: float | None
    """The mean at which the window will end if all goes as planned."""
    ends: float | None
    """When a clock-aligned window ends."""
    measured_since: float | None = None
    """Where the window's beginning was not measured: the time from which `mean_watts` was."""


class MeterTiming(NamedTuple):
    """How a meter passes on what it measures. All zeros stand for a prompt meter."""

    delay_seconds: float = 0.0
    """The time from the end of a measurement to its arrival."""
    refresh_seconds: float = 0.0
    """The usual time between new values, where that is longer than a sample."""
    average_seconds: float = 0.0
    """The span that a value is the mean of, where that is longer than a sample."""


class MeterFinding(NamedTuple):
    """What is known of one meter's timing."""

    name: str
    timing: MeterTiming
    source: Literal["assumed", "learnt", "stated"]
    """Where the delay and the averaging come from. The refresh is always measured, unless it is stated."""
    has_counter: bool = False
    """Windows are booked from its energy counter."""
    reserve_watts: float = 0.0
    """The mean power that the nodes give up because the meter is not prompt, or is not known to be."""


class Status(NamedTuple):
    time: float
    building_watts: float | None
    """The whole building's draw, or None while the meters are silent."""
    office_watts: float | None
    """The draw of all but the nodes, less solar."""
    cluster_watts: float
    budget_watts: float | None
    """The most that the nodes may draw now. None where no rule bounds them."""
    reason: str
    fallback_duty: float
    """The duty for a node that loses the host."""
    limits: tuple[LimitStatus, ...]
    nodes: tuple[NodeStatus, ...]
    alarms: tuple[Alarm, ...]
    office_peak_watts: float | None = None
    """The most to expect of the office: `office_max_watts`, or else what has been learnt. None before any reading."""
    surplus: tuple[str, ...] = ()
    """Running nodes that are to stop when their present work ends, and should be given no more."""
    meter_findings: tuple[MeterFinding, ...] = ()
    reason_code: ReasonCode = "room"
    band_nodes: int | None = None
    """How many nodes the bands allow, on a site that has bands."""
    discharge_watts: float = 0.0
    """What batteries supply. The building's and the office's watts are net of it, and the limits count it as drawn."""
