"""What the host has learnt, for commands that run beside it."""

from pathlib import Path

from wattherd.control import Controller
from wattherd.control.messages import MeterFinding
from wattherd.site import Site
from wattherd.store.state_file import read_state

STATE_FILE = "memory.json"


def learnt_meters(site: Site, data: Path) -> tuple[MeterFinding, ...]:
    """Return what the controller's saved state in the folder `data` says of each meter, or nothing if there is none.

    The host may be running. A file that is damaged or cannot be read raises UserError.
    """
    state = (read_state(data / STATE_FILE) or {}).get("controller")
    return Controller(site, state).meter_findings() if state else ()
