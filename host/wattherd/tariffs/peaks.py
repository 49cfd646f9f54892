"""Peaks as the bill takes them: on its window, in its hours and by its months. Every page and report measures so."""

from datetime import date, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from wattherd.series import localtime
from wattherd.site import Site
from wattherd.site.tariffs import DemandCharge
from wattherd.store.aggregates import WindowSpec
from wattherd.store.history import History
from wattherd.store.windows import RecordedWindows, WindowMeans
from wattherd.tariffs import bill


class PeakRule(NamedTuple):
    """Says which windows count towards a site's peak."""

    terms: DemandCharge
    zone: tzinfo

    @classmethod
    def of(cls, site: Site) -> "PeakRule":
        """Follow the tariff's demand charge, or without one the main limit's window, be that a single reading."""
        terms, limit = bill.demand_terms(site), site.main_limit
        if limit and not (site.tariff and site.tariff.demand):
            terms = terms.model_copy(update={"window_minutes": limit.window_minutes, "rolling": limit.rolling})
        return cls(terms, site.settings.zone)

    @property
    def window_words(self) -> str:
        """Return such words as "30-minute mean"."""
        if not self.terms.window_minutes:
            return "reading"
        return f"{'rolling ' if self.terms.rolling else ''}{self.terms.window_minutes:g}-minute mean"

    @property
    def hours_words(self) -> str:
        """Return such words as "Mon-Fri from 08:00 to 20:00 in Jun, Jul", or none if every window counts."""
        months = ", ".join(f"{date(2000, month, 1):%b}" for month in self.terms.months)
        return " ".join(filter(None, [self.terms.hours_words, months and f"in {months}"]))

    @property
    def words(self) -> str:
        """Return such words as "30-minute mean (Mon-Fri)"."""
        return f"{self.window_words} ({self.hours_words})" if self.hours_words else self.window_words

    def month_around(self, day: date) -> tuple[date, date]:
        """Return the first day of the bill that a day is on, and the first day of the next."""
        offset = timedelta(days=self.terms.first_day - 1)
        first = (day - offset).replace(day=1)
        return first + offset, (first + timedelta(days=31)).replace(day=1) + offset

    def counted(self, windows: WindowMeans) -> WindowMeans:
        """Return the windows that begin within the bill's hours."""
        return windows.where(localtime.covered(self.terms, localtime.local(windows.starts, self.zone)))

    def recorded(self, history: History, start: float, end: float) -> RecordedWindows:
        """Return the windows that count in a period of the history."""
        found = history.windows(start, end, WindowSpec(self.terms.window_minutes, self.terms.rolling), self.zone)
        return RecordedWindows(
            self.counted(found.building), self.counted(found.uncontrolled), self.counted(found.office), found.coarse
        )

    def limits_in_force(self, history: History, starts: list[float]) -> list[float | None]:
        """Return the limit that was in force throughout each of the windows that begin at these times."""
        return history.limits_during([(start, start + self.terms.window_minutes * 60) for start in starts])

    def day_peaks(self, windows: WindowMeans) -> dict[int, float]:
        """Return each day's highest mean. Days count from 1970 on the site's clock."""
        days, places = np.unique(localtime.days(localtime.local(windows.starts, self.zone)), return_inverse=True)
        highest = np.full(len(days), -np.inf)
        np.maximum.at(highest, places, windows.watts)
        return dict(zip(days.tolist(), highest.tolist(), strict=True))
