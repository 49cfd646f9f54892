"""The host's side of the boards: their keys, tables and reports, and the technician's tools."""

from pathlib import Path
from typing import TYPE_CHECKING

from wattherd.site import Site

if TYPE_CHECKING:
    from wattherd.model.interfaces import Hub, Inbox


def open_hub(site: Site, data: Path, inbox: "Inbox") -> "Hub":
    """Listen for the site's boards. Raises UserError if a port is taken or the keys cannot be read."""
    from wattherd.boards.hub import BoardHub

    return BoardHub(site, data, inbox)
