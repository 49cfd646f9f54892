"""What every meter driver offers."""

from typing import NamedTuple, Protocol


class NoReading(Exception):
    """The meter gave no watts this time. The message is the cause, with its likely cure, and holds no secret."""


class Pending(NoReading):
    """The meter is well, but needs more time for its first watts."""


class Meter(Protocol):
    @property
    def energy_wh(self) -> float | None:
        """Return the scaled counter of imported energy that came with the last watts, or None if none did."""

    def read(self) -> float | None:
        """Return fresh, scaled watts within the meter's time-out, or raise `NoReading`. Export is negative.

        A meter that sends of its own accord gives None if it is well but has sent nothing since the last call.
        """

    def close(self) -> None: ...


class Reading(NamedTuple):
    meter: str
    time: float
    """When the reading arrived, in seconds since the epoch."""
    watts: float | None
    """The power, or None if the reading is missing."""
    cause: str = ""
    """Why the reading is missing."""
    energy_wh: float | None = None
    """The meter's counter of imported energy, scaled, if one came with the watts."""
    pending: bool = False
    """Whether the reading is missing only because the meter needs more time."""
    notes: tuple[str, ...] = ()
    """What a person who sets the meter up should know of the device. A driver gives them in an attribute `notes`."""
