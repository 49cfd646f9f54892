"""The [site] table."""

import difflib
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, Field

from wattherd.site.alerts import WebAddress
from wattherd.site.table import Table, Watts


def known_timezone(name: str) -> str:
    """Return the name if it is that of a time zone. Else raise a ValueError that suggests the nearest one."""
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        zones = {spelling.lower(): zone for zone in available_timezones() for spelling in (zone, zone.split("/")[-1])}
        nearest = difflib.get_close_matches(name.lower()[:60], zones, n=1)
        cure = f'did you mean "{zones[nearest[0]]}"?' if nearest else 'write one such as "Europe/Paris"'
        raise ValueError(f'"{name[:60]}" is not a time zone; {cure}') from None
    return name


class Settings(Table):
    name: str = Field(default="Site", max_length=200)
    timezone: Annotated[str, AfterValidator(known_timezone)] = "UTC"
    engine: Literal["builtin", "slurm"] = "builtin"
    sample_seconds: float = Field(default=10.0, ge=0.05, le=900)
    office_max_watts: Watts | None = None
    solar_max_watts: Watts | None = None
    idle_minutes: float = Field(default=10.0, ge=0, le=10080)
    allow_root_jobs: bool = False
    url: WebAddress | None = None

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)
