"""Days and hours on the site's wall clock."""

import datetime
import itertools
import re
from collections.abc import Collection
from typing import Annotated

from pydantic import BeforeValidator, Field

from wattherd.site.table import Faults, Table

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
EVERY_DAY = frozenset(range(7))
DAY_MINUTES = 1440


def _day(word: str) -> int:
    word = word.strip().lower()
    for number, day in enumerate(DAYS):
        if len(word) >= 2 and day.startswith(word):
            return number
    raise ValueError(f'has "{word[:20]}", which is not a day; write days as "Mon-Fri" or "Sat,Sun"')


def _days(value: object) -> frozenset[int]:
    if isinstance(value, list):
        value = ",".join(map(str, value))
    days: set[int] = set()
    for part in str(value).split(","):
        ends = re.split("[-–]", part, maxsplit=1)
        first, last = _day(ends[0]), _day(ends[-1])
        days.update((first + n) % 7 for n in range((last - first) % 7 + 1))
    return frozenset(days)


def _minute(value: object) -> int:
    text = value.isoformat() if isinstance(value, datetime.time) else str(value)
    found = re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])(?::00)?", text.strip())
    if not found or (minute := int(found[1]) * 60 + int(found[2])) > DAY_MINUTES:
        raise ValueError('must be a time of day on the 24-hour clock, such as "08:00" or "20:30"')
    return minute


def days_text(days: Collection[int]) -> str:
    """Return the days as the site file spells them, such as "Mon-Fri" or "Sat,Sun"."""
    runs = []
    for _, run in itertools.groupby(enumerate(sorted(days)), lambda pair: pair[1] - pair[0]):
        names = [DAYS[day][:3].title() for _, day in run]
        runs.append(f"{names[0]}-{names[-1]}" if len(names) > 2 else ",".join(names))
    return ",".join(runs)


def clock_text(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


class Hours(Table):
    """A table with `days`, `from` and `to`. Hours that cross midnight belong to the day on which they begin."""

    days: Annotated[frozenset[int], BeforeValidator(_days)] = EVERY_DAY
    from_minute: Annotated[int, BeforeValidator(_minute)] = Field(default=0, alias="from")
    to_minute: Annotated[int, BeforeValidator(_minute)] = Field(default=DAY_MINUTES, alias="to")

    @property
    def always(self) -> bool:
        return self.days == EVERY_DAY and (self.from_minute, self.to_minute) == (0, DAY_MINUTES)

    @property
    def hours_words(self) -> str:
        """Return such words as "Mon-Fri from 08:00 to 20:00", or none for all hours."""
        parts = [] if self.days == EVERY_DAY else [days_text(self.days)]
        if (self.from_minute, self.to_minute) != (0, DAY_MINUTES):
            parts.append(f"from {clock_text(self.from_minute)} to {clock_text(self.to_minute)}")
        return " ".join(parts)

    def cover(self, wall: datetime.datetime) -> bool:
        minute, day = wall.hour * 60 + wall.minute, wall.weekday()
        if self.from_minute < self.to_minute:
            return day in self.days and self.from_minute <= minute < self.to_minute
        if minute >= self.from_minute:
            return day in self.days
        return minute < self.to_minute and (day - 1) % 7 in self.days

    def faults(self) -> Faults:
        if self.from_minute == self.to_minute:
            yield "to", "is the same time as from; leave both out for the whole day"
