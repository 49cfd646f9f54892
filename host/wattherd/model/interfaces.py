"""What plugs into the control process, beside the engine and the meters.

Every method but `close` returns at once: slow work belongs on the part's own threads.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12

from wattherd.control.messages import Alarm, Cap, PlannedCap, Status
from wattherd.site import Site


class Inbox(Protocol):
    """The way into the control loop, from any thread."""

    def readings(self, watts: Mapping[str, float], energy_wh: Mapping[str, float] | None = None) -> None:
        """Fresh readings by meter, scaled, and the energy counters that came with them.

        They are filed under the time of their arrival.
        """

    def late_readings(self, readings: Sequence[tuple[float, str, float]]) -> None:
        """Readings that were kept while the host was away, each as (age in seconds, meter, watts). For history only."""

    def news(self, node: str, state: Literal["running", "stopped"]) -> None:
        """A node can take work, or is known to be off."""


class Part(Protocol):
    def alarms(self) -> Sequence[Alarm]:
        """What needs a person now. Asked at every turn of the loop."""

    def reload(self, site: Site) -> None:
        """The site file has changed."""

    def close(self) -> None:
        """Let go within a few seconds, and leave every node as it is."""


class Switch(Part, Protocol):
    """Turns nodes on and off."""

    def wake(self, node: str) -> None:
        """May come again for a node that is still on its way up. The engine tells when the node is running."""

    def stop(self, node: str) -> None:
        """The node has been vacated. Tell the inbox "stopped" once it is off, and not before."""


class BoardMeter(TypedDict):
    """One meter, as its board last reported it."""

    watts: float | None
    cause: str
    """The firmware's code for why there are no watts, such as "no-reply". It is empty if there are."""
    failures: int


class BoardReport(TypedDict, total=False):
    """What a board last said of itself. Every key is absent until the board has been heard."""

    up_seconds: int
    free_bytes: int
    kept_readings: int
    """How many readings the board keeps that the host has not confirmed yet."""
    refused_by_board: dict[str, int]
    """How many messages the board has refused, by cause."""
    meters: dict[str, BoardMeter]
    nodes: dict[str, str]
    """Each node's state, as one of the values of `wattherd.boards.health.NodeState`."""
    awaits_table: bool
    """Whether the board's table differs from the host's."""


class BoardDetail(BoardReport):
    """What a technician needs to know of a board, as plain JSON."""

    standalone: bool
    host_port: int
    refusal: str
    """Why the host has lately refused the board's messages: "forged", "version", or empty if it has not."""
    refused_by_host: dict[str, int]
    """How many of the board's messages the host has refused, by cause."""
    faults: list[str]
    """The errors in the site file that keep the board from working."""


class BoardHealth(NamedTuple):
    """A board's state, as the host sees it."""

    name: str
    silent_seconds: float | None
    """The time since the board was last heard, or None if it never was."""
    version: str = ""
    address: str = ""
    errors: tuple[str, ...] = ()
    detail: BoardDetail = BoardDetail(standalone=False, host_port=0, refusal="", refused_by_host={}, faults=[])


class Hub(Switch, Protocol):
    """The switch of the boards' nodes, and the source of their meters' readings."""

    def follow(self, status: Status, hands_off: bool) -> None:
        """The state after each turn of the loop. While `hands_off` (a dry run), no board may switch."""

    def boards(self) -> Sequence[BoardHealth]: ...

    def meter_errors(self) -> Mapping[str, tuple[str, int]]:
        """For each of the boards' meters, why its last read failed (empty if it did not), and how many have."""


class Advice(NamedTuple):
    caps: tuple[Cap, ...] = ()
    free_peak_watts: float = 0.0
    planned_caps: tuple[PlannedCap, ...] = ()


class Adviser(Part, Protocol):
    """A source of rules from outside the controller, such as prices."""

    def advise(self, now: float, status: Status | None) -> Advice:
        """Asked before every decision."""
