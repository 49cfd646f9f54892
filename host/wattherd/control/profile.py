"""The other load by time of day and week: its mean in each quarter of an hour, and its jumps.

The load profile is the one forecast by time of day and week. The controller corrects it with the present load for
the next hour, and the deadline planner reads it for the days ahead.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from itertools import accumulate
from typing import Any

import numpy as np

from wattherd.series import localtime
from wattherd.series.intervals import DAYS_BACK, IntervalSeries
from wattherd.series.localtime import DAY, HOUR, QUARTER, Series

BUSY_QUANTILE = 0.9
"""A busy day has this quantile of the earlier days' load."""
REFERENCE_S = 300.0
"""A step of the profile is measured from its mean over this long before now."""
SLOT_S = 300
SLOTS = DAY // SLOT_S
NEAR_SLOTS, FAR_SLOTS, FAR_SHARE = 1, 9, 0.5
"""A jump is feared in full within `NEAR_SLOTS` of its time of day, and at `FAR_SHARE` within `FAR_SLOTS`."""
OTHER_KIND_OF_DAY = 0.5
"""A jump of a weekday is feared at this share of its size on a weekend, and the other way round."""
ANY_TIME_QUANTILE = 0.7
"""The rise that this share of all half hours stay under is feared at any time."""
HALF_HOUR_SLOTS = 1800 // SLOT_S
JUMP_HALF_LIFE_DAYS, SURPRISE_HALF_LIFE_DAYS = 7.0, 3.0
SURPRISE = 1.5
"""A rise is a surprise if it is this many times what its time of day gave cause to fear."""


class LoadProfile:
    """Sums energy by the quarter of an hour. Each of `rows` has a quarter's number, joules and seconds."""

    def __init__(self, rows: Iterable[Sequence[float]] = ()) -> None:
        self._quarters = {int(quarter): (float(joules), float(seconds)) for quarter, joules, seconds in rows}
        """The energy and the measured seconds of each quarter, which is counted from the epoch."""
        self.version = 0
        """Rises when the past changes."""

    def record(self, end: float, seconds: float, watts: float) -> None:
        """Add a mean load that was measured over the `seconds` before `end`."""
        start = end - seconds
        while start < end:
            quarter = int(start // QUARTER)
            piece = min(end, (quarter + 1) * QUARTER) - start
            if quarter not in self._quarters:
                self._forget_oldest()
            joules, measured = self._quarters.get(quarter, (0.0, 0.0))
            self._quarters[quarter] = (joules + watts * piece, measured + piece)
            start = (quarter + 1) * QUARTER

    def fill_gaps(self, other: "LoadProfile") -> None:
        """Take the quarters of another profile that this one lacks."""
        self._quarters = dict(sorted((other._quarters | self._quarters).items()))
        self.version += 1

    def series(self) -> IntervalSeries:
        """Return the mean watts of each quarter. Another thread may call this while the profile is recorded."""
        quarters = list(self._quarters.items())
        return IntervalSeries.of(
            (n * QUARTER, (n + 1) * QUARTER, joules / seconds) for n, (joules, seconds) in quarters if seconds
        )

    def dump_state(self) -> list[list[float]]:
        """Return the runs of consecutive quarters, each as its first quarter's number and then the mean watts."""
        runs: list[list[float]] = []
        expected = None
        for quarter, (joules, seconds) in self._quarters.items():
            if seconds:
                if quarter != expected:
                    runs.append([quarter])
                runs[-1].append(round(joules / seconds))
                expected = quarter + 1
        return runs

    def load_state(self, runs: Iterable[Sequence[float]]) -> None:
        """Take back what `dump_state` gave."""
        rows = ((n, watts * QUARTER, QUARTER) for first, *run in runs for n, watts in enumerate(run, int(first)))
        self.fill_gaps(LoadProfile(rows))

    def _forget_oldest(self) -> None:
        """Make room for a new quarter. It goes by count and not by age, so that a wrong clock deletes nothing."""
        while len(self._quarters) > DAYS_BACK * DAY // QUARTER:
            del self._quarters[next(iter(self._quarters))]


class DayAhead:
    """Holds what a load profile expects of the hours around now, in a form that is quick to ask."""

    def __init__(self, profile: LoadProfile, timezone: tzinfo) -> None:
        self._profile, self._timezone = profile, timezone
        self._version = -1
        self._now = self._start = -math.inf
        self._typical_j: list[float] = []
        self._busy_j: list[float] = []
        """Both hold the energy from `_start` to each quarter."""
        self._known: list[int] = []
        """How many of the quarters before each one are known from earlier days."""

    def advance(self, now: float) -> None:
        """Move on to a time, and read the profile again if that is due."""
        self._now = now
        if HOUR <= now - self._start < 7 * HOUR and self._version == self._profile.version:
            return
        self._start, self._version = now // QUARTER * QUARTER - HOUR, self._profile.version
        middles, series = self._start + QUARTER * (np.arange(48) + 0.5), self._profile.series()
        typical_w = series.typical(middles, self._timezone, 0.5)
        busy_w = series.typical(middles, self._timezone, BUSY_QUANTILE)
        self._known = [0, *accumulate((~np.isnan(typical_w)).tolist())]
        self._typical_j, self._busy_j = ([0.0, *np.nancumsum(w * QUARTER).tolist()] for w in (typical_w, busy_w))

    def busy_now_w(self) -> float:
        """Return a busy day's load in this quarter or the next, whichever is higher, or 0 if it is not known."""
        if not self._busy_j:
            return 0.0
        n, busy_j = int((self._now - self._start) // QUARTER), self._busy_j
        return max(busy_j[n + 1] - busy_j[n], busy_j[n + 2] - busy_j[n + 1]) / QUARTER

    def step_w(
        self, level_w: float, start: float, end: float, busy: bool = False, origin: float | None = None
    ) -> float:
        """Return by how much the profile's mean over a span differs from the profile just before now.

        The step takes `level_w` toward the profile and never past it, so a jump that came early is not counted twice.
        """
        origin = (self._now if origin is None else origin) - self._start
        start, end = start - self._start, min(end - self._start, QUARTER * (len(self._known) - 1) - 1.0)
        if not REFERENCE_S <= origin <= start < end:
            return 0.0
        first, last = int((origin - REFERENCE_S) // QUARTER), int(end // QUARTER) + 1
        if self._known[last] - self._known[first] < last - first:
            return 0.0
        ahead_w = _mean_w(self._busy_j if busy else self._typical_j, start, end)
        step_w, gap_w = ahead_w - _mean_w(self._typical_j, origin - REFERENCE_S, origin), ahead_w - level_w
        return max(0.0, min(step_w, gap_w)) if step_w > 0 else min(0.0, max(step_w, gap_w))


def _mean_w(energy_j: Sequence[float], start: float, end: float) -> float:
    first, last = int(start // QUARTER), int(end // QUARTER)
    if first == last:
        return (energy_j[first + 1] - energy_j[first]) / QUARTER
    start_j = energy_j[first] + (energy_j[first + 1] - energy_j[first]) * (start / QUARTER - first)
    end_j = energy_j[last] + (energy_j[last + 1] - energy_j[last]) * (end / QUARTER - last)
    return (end_j - start_j) / (end - start)


class JumpProfile:
    """Keeps the largest rise at each horizon for each five minutes of a weekday and of a weekend day.

    The rise to fear at a time is the largest of those seen near that time of day, the other kind of day's at a
    discount, and a high quantile of all times'. Rises that the time of day does not explain are kept apart.
    """

    def __init__(self, horizons: int, timezone: tzinfo) -> None:
        self._timezone = timezone
        self._rises_w = np.zeros((2 * SLOTS, horizons))
        self._known_w = self._rises_w.copy()
        """What each slot's time of day gave cause to fear when it last began."""
        self._seen = np.zeros(2 * SLOTS, dtype=bool)
        self._largest_w = [0.0] * horizons
        """The largest rise of all, which is feared at a time of day that was never seen."""
        self.surprises_w = [0.0] * horizons
        """The largest rise that came at an unusual time of day."""
        self.slot = -1
        """The present slot's number. Those of a weekend follow those of a weekday."""
        self._now = self._slot_end = -math.inf
        self._offsets = np.arange(-FAR_SLOTS, FAR_SLOTS + 1)
        self._kernel = np.where(abs(self._offsets) <= NEAR_SLOTS, 1.0, FAR_SHARE)[:, None]
        self._any_time_w = np.zeros(horizons)
        self._feared_w: dict[int, list[float]] = {}
        """The rises to fear, by the number of slots from now."""

    def advance(self, now: float, is_watched: bool) -> None:
        """Move on to a time. `is_watched` says that there have been readings since the last call."""
        self._now = now
        if self._slot_end - SLOT_S <= now < self._slot_end:
            return
        local_s = now + localtime.utc_offset(now, self._timezone)
        day, slot = divmod(int(local_s // SLOT_S), SLOTS)
        before, self.slot = self.slot, slot + (SLOTS if (day + 3) % 7 >= 5 else 0)
        passed = int(min(FAR_SLOTS, max(0.0, now - self._slot_end) / SLOT_S)) + 1
        self._slot_end, self._feared_w = now + SLOT_S - local_s % SLOT_S, {}
        if is_watched and before >= 0:
            self._seen[before : before + passed] = True
        near_w = self._near_w(0)
        self._known_w[self.slot] = math.inf if near_w is None else (self._kernel * near_w).max(axis=0)
        self._rises_w[self.slot] *= 0.5 ** (1 / JUMP_HALF_LIFE_DAYS)
        keep = 0.5 ** (passed / SLOTS / SURPRISE_HALF_LIFE_DAYS)
        self._largest_w = [rise_w * keep for rise_w in self._largest_w]
        self.surprises_w = [rise_w * keep for rise_w in self.surprises_w]
        if slot % HALF_HOUR_SLOTS < passed:
            self._find_any_time()

    def record(self, slot: int, horizon: int, rise_w: float) -> None:
        """Take in a rise over a horizon that began in `slot`."""
        if rise_w > self._rises_w.item(slot, horizon):
            self._rises_w[slot, horizon] = rise_w
            self._largest_w[horizon] = max(self._largest_w[horizon], rise_w)
            if rise_w > SURPRISE * self._known_w.item(slot, horizon):
                self.surprises_w[horizon] = max(self.surprises_w[horizon], rise_w)

    def backfill(self, quarters: IntervalSeries) -> None:
        """Take the rises at times of day that were never seen from quarter-hour means P.

        A step inside quarter q has the size P[q+1] − P[q−1], and the part of it that P[q] has tells when it came.
        """
        before_w, own_w, after_w = (quarters.at(quarters.starts + n * QUARTER) for n in (-1, 0, 1))
        is_rise = after_w > before_w
        rises_w, ends = (after_w - before_w)[is_rise], quarters.ends[is_rise]
        times = ends - QUARTER * np.clip((own_w - before_w)[is_rise] / rises_w, 0.0, 1.0) - 1.0
        rises_w *= 0.5 ** ((quarters.ends[-1] - ends) / DAY / JUMP_HALF_LIFE_DAYS)
        slots = self._slots_at(times)
        is_new = ~self._seen[slots]
        np.maximum.at(self._rises_w, slots[is_new], rises_w[is_new, None])
        self._largest_w = np.maximum(self._largest_w, self._rises_w.max(axis=0)).tolist()
        self._seen[self._slots_at((quarters.starts[:, None] + np.arange(0, QUARTER, SLOT_S)).ravel())] = True
        self._feared_w = {}
        self._find_any_time()

    def rises_w(self, after_s: float) -> list[float]:
        """Return the rise to fear at each horizon, for spans that begin so long from now."""
        if self.slot < 0:
            return self._largest_w
        ahead = int((self._now + after_s - self._slot_end) // SLOT_S) + 1
        if ahead not in self._feared_w:
            near_w = self._near_w(ahead)
            if near_w is None:
                self._feared_w[ahead] = self._largest_w
            else:
                self._feared_w[ahead] = np.maximum((self._kernel * near_w).max(axis=0), self._any_time_w).tolist()
        return self._feared_w[ahead]

    def dump_state(self) -> dict[str, Any]:
        """Return the rises as JSON, in whole watts."""
        slots = np.flatnonzero(self._seen)
        rows = np.column_stack([slots, self._rises_w[slots].round()]).astype(int).tolist()
        largest_w, surprises_w = list(map(round, self._largest_w)), list(map(round, self.surprises_w))
        return {"largest": largest_w, "surprises": surprises_w, "slots": rows}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave."""
        horizons = range(len(self._largest_w))
        self._largest_w, self.surprises_w = (
            [float(state[key][n]) for n in horizons] for key in ("largest", "surprises")
        )
        for slot, *rises_w in state["slots"]:
            self._rises_w[slot], self._seen[slot] = rises_w, True
        self._find_any_time()

    def _slots_at(self, times: Series) -> localtime.Numbers:
        shown = localtime.local(times, self._timezone)
        return (shown % DAY // SLOT_S + np.where(localtime.weekends(shown), SLOTS, 0)).astype(np.int64)

    def _find_any_time(self) -> None:
        half_hours_w = self._rises_w.reshape(-1, HALF_HOUR_SLOTS, self._rises_w.shape[1]).max(axis=1)
        seen_w = np.sort(half_hours_w[self._seen.reshape(-1, HALF_HOUR_SLOTS).any(axis=1)], axis=0)
        if len(seen_w):
            self._any_time_w = seen_w[int(ANY_TIME_QUANTILE * (len(seen_w) - 1))]

    def _near_w(self, ahead: int) -> Series | None:
        """Return the rises of the slots around one that lies ahead, or None if its time of day was never seen."""
        own = (self.slot + ahead + self._offsets) % SLOTS + self.slot // SLOTS * SLOTS
        other = (own + SLOTS) % (2 * SLOTS)
        is_seen = self._seen[own[FAR_SLOTS]]
        if not is_seen and not self._seen[other[FAR_SLOTS]]:
            return None
        return np.maximum(self._rises_w[own], (OTHER_KIND_OF_DAY if is_seen else 1.0) * self._rises_w[other])
