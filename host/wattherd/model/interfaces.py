"""The interfaces of what plugs into the control process, beside the engine and the meters.

Every method but `prepare` and `close` is called on the control loop's thread and returns at once: slow work belongs
on the driver's own threads.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Literal, NamedTuple, Protocol

from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12

from wattherd.control.messages import Alarm
from wattherd.site import Site

Commit = Callable[[], None]
"""Puts a prepared site into effect. It runs on the control loop's thread, and neither waits nor fails."""


class Inbox(Protocol):
    """The way into the control loop, from any thread."""

    def readings(self, watts: Mapping[str, float], energy_wh: Mapping[str, float] | None = None) -> None:
        """Report fresh readings by meter, scaled, with their energy counters. They get the time of their arrival."""

    def late_readings(self, readings: Sequence[tuple[float, str, float]]) -> None:
        """Add to the history the readings that were kept while the host was away: (age in seconds, meter, watts)."""

    def news(self, node: str, state: Literal["running", "stopped"]) -> None:
        """Report that a node can take work, or that it is known to be off."""


class Driver(Protocol):
    """A part of the control process that follows the site file: a switch, the tariffs or the cloud."""

    def alarms(self) -> Sequence[Alarm]:
        """Return what needs a person now. The loop asks at every turn."""

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        """Do all that can wait or fail for a changed site file, and change nothing that is in effect.

        Raise UserError to refuse the site. Push on `rollback` the release of whatever was taken, such as a port: it
        runs in place of the commit if this driver or another refuses. Only one site is prepared at a time.
        """

    def close(self) -> None:
        """Let go within a few seconds, and leave every node as it is."""


class Switch(Driver, Protocol):
    """Turns nodes on and off."""

    def wake(self, node: str) -> None:
        """Wake the node, which may be on its way up already. The engine reports when it is running."""

    def stop(self, node: str) -> None:
        """Turn off a node that has been vacated. Report "stopped" to the inbox once it is off, and not before."""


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
    """Each node's state, as one of the values of `wattherd.boards.health.BoardNodeState`."""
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
