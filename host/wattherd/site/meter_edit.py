"""Writing a new meter into a site file."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from wattherd.site import Site
from wattherd.site.edit import set_entries
from wattherd.site.meters import Meter

STAND_IN_COMMAND = ("echo", "1500")
"""The command of the meter that `wattherd init` writes."""
_STAND_IN_COMMENT = re.compile(r" *# a stand-in that always says .*")


def stand_in(site: Site) -> Meter | None:
    """Return the meter that `wattherd init` wrote, if it is still there."""
    return next((meter for meter in site.meters if meter.command == STAND_IN_COMMAND), None)


def add_meter(text: str, entry: Mapping[str, Any], replacing: str | None = None) -> str:
    """Return the text with the meter after the others, or in the place of the one that is named."""
    old = tomllib.loads(text).get("meters", [])
    if replacing is None:
        return set_entries(text, "meters", old, [*old, entry])
    new = [entry if each.get("name") == replacing else each for each in old]
    return _STAND_IN_COMMENT.sub("", set_entries(text, "meters", old, new))
