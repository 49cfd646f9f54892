"""The files that hold what the controller has learnt, or is to learn. Commands beside the host use them too."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from wattherd.control import Controller
from wattherd.control.messages import MeterFinding
from wattherd.site import Site
from wattherd.store.state_file import read_model

STATE_FILE = "memory.json"


class ControlState(BaseModel, frozen=True):
    """What the control loop needs after a restart. The fields' names are the keys of the file."""

    controller: dict[str, Any] | None = None
    """What `Controller.memory` returned."""
    running: list[str] = []
    fallback_duty: float = 0.0


class ExportedProfile(BaseModel):
    """The load profile that `wattherd learn` has read from a meter export."""

    name: str = "an export"
    """The name of the export's file."""
    quarters: list[tuple[float, float, float]]
    """The start, the end and the mean watts of each quarter of an hour."""


def learnt_meters(site: Site, data: Path) -> tuple[MeterFinding, ...]:
    """Return what the controller's saved state in the folder `data` says of each meter, or nothing if there is none.

    The host may be running. A file that is damaged or cannot be read raises UserError.
    """
    state = read_model(data / STATE_FILE, ControlState)
    return Controller(site, state.controller).meter_findings() if state and state.controller else ()
