"""How the other load moves: where it is, where it is heading, and how far it could jump."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Mapping
from datetime import tzinfo
from typing import Any

from wattherd.control.profile import DayAhead, JumpProfile, LoadProfile
from wattherd.series.localtime import DAY, HOUR

RECENT_S, USUAL_S = 240.0, 1800.0
"""A forecast blends the present level with running means over these two spans."""
HALF_LIFE_S = 3 * DAY
"""The regressions forget half in this time, and the peaks in ten times as long."""
FIRST_RISE, LEAST_RISE = 0.3, 0.07
"""As shares of the limit: the rise that is assumed of an unknown building, and of the calmest one."""
FIRST_HALF_LIFE_S = DAY
MAX_SURPRISE = 0.5
"""A rise that came at an unusual time of day is feared at all times, up to this share of the limit."""
MOMENTUM = 0.2
"""A load above the usual is feared to climb by this share of that distance again."""
CLIMB = 3.0
"""A load that has just risen by more than a spike is feared to rise by this many times the difference again."""
NEAR_LIMIT = 0.6
"""Above this share of the limit, a load below the usual is taken to be in a dip that may end at any moment."""
SPIKE_SWINGS = 1.5
"""A load that is within this many of its typical swings above its recent mean may be a passing spike."""
PLATEAU_RISE, PLATEAU_FEARED_S = 0.3, 2 * HOUR
"""A load of this share of the limit that came unexpectedly is feared, for this long, to come back and to stay."""
MAX_BRIDGED_S = 600.0
"""A rise during an outage of the meters that is no longer than this counts as a jump."""
REVIEW_SAMPLES = 64


class LoadForecast:
    """Learns each figure for horizons of 1, 2, 4… samples, up to an hour."""

    def __init__(self, sample_s: float, timezone: tzinfo) -> None:
        self.level_w = 0.0
        """The load now, with the meter's noise averaged out."""
        self.noise_w = 0.0
        self.swing_w = 0.0
        """How far the load typically is from its recent mean."""
        self.profile = LoadProfile()
        self.day_ahead = DayAhead(self.profile, timezone)
        self._sample_s = sample_s
        self._steps = [2**n for n in range(min(12, max(1, math.ceil(math.log2(HOUR / sample_s)))))]
        self._horizons_s = [steps * sample_s for steps in self._steps]
        self._jumps = JumpProfile(len(self._steps), timezone)
        self._peaks_w = [0.0] * len(self._steps)
        """The highest mean over each horizon."""
        self._sums = [[0.0] * 5 for _ in range(2 * len(self._steps))]
        self._weights = [(0.3, 0.4)] * len(self._sums)
        """Each horizon has two regressions: for a level below the usual load, and for one above it."""
        self._persistence = 0.5
        """The share of a rise above the recent load that lasts for some minutes."""
        self._profile_sums = [0.0, 0.0]
        self._profile_weight = 0.5
        self._fitted_horizon = bisect_left(self._horizons_s, 600.0, hi=len(self._steps) - 1)
        self._plateau = (-math.inf, 0.0, 0.0)
        """The last surprising rise that lasted: until when it is feared, its size, and the load that it reached."""
        self._past: deque[tuple[float, float, float, float, int]] = deque(maxlen=self._steps[-1] + 1)
        self._now = self._recorded_at = -math.inf
        self._last_w = self._recent_w = self._usual_w = self._sum_w = 0.0
        self._count = self._calm_readings = 0
        self._first_rise = FIRST_RISE

    @property
    def peak_w(self) -> float:
        """Return the highest load that has been seen lately."""
        return self._peaks_w[0]

    @property
    def steady_level_w(self) -> float:
        """Return the level without a spike of the usual size."""
        return self.level_w - min(max(0.0, self.level_w - self._recent_w), SPIKE_SWINGS * self.swing_w)

    def follow(self, watts: float) -> None:
        """Move the level to a new reading: all the way on a jump, and a little where it may be noise."""
        self._calm_readings = min(self._calm_readings + 1, 4) if abs(watts - self.level_w) < 3 * self.noise_w else 1
        self.level_w += (watts - self.level_w) / self._calm_readings
        # For Gaussian noise, the median change between readings is close to the standard deviation.
        self.noise_w = self.noise_w * 1.02 + 1e-3 if abs(watts - self._last_w) > self.noise_w else self.noise_w * 0.98
        self._last_w = watts

    def advance(self, now: float, is_watched: bool = False) -> None:
        """Move the forecast's origin."""
        self._now = now
        self.day_ahead.advance(now)
        self._jumps.advance(now, is_watched)

    def record(self, now: float) -> None:
        """Count the last reading for one sample."""
        watts, seconds, self._recorded_at = self._last_w, now - self._recorded_at, now
        is_unbroken = 0 < seconds < 3 * self._sample_s
        self.advance(now, is_unbroken)
        if is_unbroken:
            self.profile.record(now, seconds, watts)
        elif not 0 < seconds <= MAX_BRIDGED_S:
            self._past.clear()
        self._count += 1
        self._sum_w += watts
        pull = min(1.0, self._sample_s / USUAL_S)
        self._usual_w += (watts - self._usual_w) * max(pull, 1 / self._count)
        self._recent_w += (watts - self._recent_w) * max(min(1.0, self._sample_s / RECENT_S), 1 / self._count)
        self.swing_w += (abs(watts - self._recent_w) - self.swing_w) * pull
        self._past.append((self._sum_w, self.level_w, self._recent_w, self._usual_w, self._jumps.slot))
        self._peaks_w[0] = max(self._peaks_w[0], watts)
        self._learn()
        self._note_plateau()
        if self._count % REVIEW_SAMPLES == 0:
            self._review(REVIEW_SAMPLES * self._sample_s)

    def backfill(self, past: LoadProfile) -> None:
        """Learn from a profile of the time before: its quarters, its record, and its jumps by time of day."""
        self.profile.fill_gaps(past)
        series = past.series()
        if len(series.values):
            ages_s = series.ends[-1] - series.ends
            record_w = float((series.values * 0.5 ** (ages_s / (10 * HALF_LIFE_S))).max())
            self._peaks_w = [max(peak_w, record_w) for peak_w in self._peaks_w]
            self._jumps.backfill(series)

    def expected_w(self, seconds: float) -> float:
        """Return the likely mean over the coming seconds.

            blend = usual + a × (level − usual) + b × (recent − usual)
            expected = blend + c × the step that the load profile takes from now to then

        The weights a and b are fitted for each horizon, and c says how well the profile has done so far.
        """
        n = bisect_left(self._horizons_s, seconds, hi=len(self._steps) - 1)
        blend_w = self._blend_w(n, self.level_w, self._recent_w, self._usual_w)
        return blend_w + self._profile_weight * self.day_ahead.step_w(blend_w, self._now, self._now + seconds)

    def scheduled_w(self, start: float, end: float) -> float:
        """Return the present level, plus the rise that the load profile reliably shows for a coming span."""
        return self.level_w + self._profile_weight * max(0.0, self.day_ahead.step_w(self.level_w, start, end))

    def busy_day_w(self, start: float, end: float) -> float:
        """Return the present level, plus the rise that a busy day has shown for a coming span."""
        return self.level_w + max(0.0, self.day_ahead.step_w(self.level_w, start, end, busy=True))

    def worst_w(self, seconds: float, room_w: float, after_s: float = 0.0) -> float:
        """Return the highest mean to be ready for over so many seconds, under a limit that leaves `room_w` for it.

        The span begins `after_s` from now. The worst is the highest of:

            base + the largest rise at that time of day
            base + the largest rise that came at an unusual time, but no more than the load's record
            a large load that came unexpectedly in the last hours, but no more than the room

        The base is the level, plus `MOMENTUM` of its distance from the usual load. A load that is climbing fast is
        feared to go on climbing. A load is not feared to break both its record and the limit, unless it is close to
        them already.
        """
        horizons_s, peaks_w = self._horizons_s, self._peaks_w
        rises_w, surprises_w = self._jumps.rises_w(after_s), self._jumps.surprises_w
        n = bisect_left(horizons_s, seconds, hi=len(horizons_s) - 1)
        rise_w, peak_w, surprise_w = rises_w[n], peaks_w[n], surprises_w[n]
        if n and seconds < horizons_s[n]:
            nearer = 2 - 2 * seconds / horizons_s[n]
            rise_w += (rises_w[n - 1] - rise_w) * nearer
            peak_w += (peaks_w[n - 1] - peak_w) * nearer
            surprise_w += (surprises_w[n - 1] - surprise_w) * nearer
        base_w = self._base_w(seconds, self.level_w, self._recent_w, self._usual_w)
        if self.level_w > NEAR_LIMIT * room_w:
            base_w = max(base_w, min(self._usual_w, room_w))
        climb_w = CLIMB * self._persistence * max(0.0, self.level_w - self._recent_w - SPIKE_SWINGS * self.swing_w)
        rise_w = max(rise_w, room_w * self._first_rise, room_w * LEAST_RISE)
        high_w = max(base_w + rise_w, min(base_w + surprise_w, base_w + MAX_SURPRISE * room_w, peak_w)) + climb_w
        until, plateau_rise_w, plateau_w = self._plateau
        if self._now < until and plateau_rise_w > PLATEAU_RISE * room_w:
            high_w = max(high_w, min(plateau_w, room_w))
        return min(high_w, max(peak_w, room_w, self.level_w + rise_w / 2))

    def dump_state(self) -> dict[str, Any]:
        """Return what was learnt, as JSON."""
        return {
            "sample": self._sample_s,
            "noise": self.noise_w,
            "peak": list(self._peaks_w),
            "unknown": self._first_rise,
            "jumps": self._jumps.dump_state(),
            "profile": self.profile.dump_state(),
            "profile_sums": list(self._profile_sums),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back what `dump_state` gave. Only the load profile outlasts a change of the sample."""
        self.profile.load_state(state["profile"])
        self._profile_sums = [float(total) for total in state["profile_sums"]]
        self._fit_profile_weight()
        if state["sample"] == self._sample_s and len(state["peak"]) == len(self._steps):
            self._peaks_w = list(map(float, state["peak"]))
            self.noise_w, self._first_rise = float(state["noise"]), float(state["unknown"])
            self._jumps.load_state(state["jumps"])

    def _base_w(self, seconds: float, level_w: float, recent_w: float, usual_w: float) -> float:
        """Return what rises are measured from. Over a long span, a spike of the usual size is taken to pass."""
        if level_w > recent_w:
            level_w -= min(level_w - recent_w, SPIKE_SWINGS * self.swing_w) * min(1.0, seconds / RECENT_S)
        return max(level_w + MOMENTUM * (level_w - usual_w), level_w, recent_w)

    def _blend_w(self, n: int, level_w: float, recent_w: float, usual_w: float) -> float:
        on_level, on_recent = self._weights[2 * n + 1 if level_w > usual_w else 2 * n]
        return usual_w + (level_w - usual_w) * on_level + (recent_w - usual_w) * on_recent

    def _learn(self) -> None:
        """Compare the mean over each horizon that has just ended with how things stood at its start."""
        past, count = self._past, self._count
        for n, steps in enumerate(self._steps):
            # A long horizon changes slowly, so a few looks in each of its spans are enough.
            if steps >= len(past) or count % min(8, steps):
                return
            sum_w, level_w, recent_w, usual_w, slot = past[-1 - steps]
            mean_w = (self._sum_w - sum_w) / steps
            rise_w = mean_w - max(self._base_w(self._horizons_s[n], level_w, recent_w, usual_w), usual_w)
            if rise_w > 0:
                self._jumps.record(slot, n, rise_w)
            if mean_w > self._peaks_w[n]:
                self._peaks_w[n] = mean_w
            if n == self._fitted_horizon:
                blend_w, start = self._blend_w(n, level_w, recent_w, usual_w), self._now - self._horizons_s[n]
                step_w = self.day_ahead.step_w(blend_w, start, self._now, origin=start)
                self._profile_sums[0] += step_w * step_w
                self._profile_sums[1] += step_w * (mean_w - blend_w)
            sums = self._sums[2 * n + 1 if level_w > usual_w else 2 * n]
            level_w, recent_w, mean_w = level_w - usual_w, recent_w - usual_w, mean_w - usual_w
            sums[0] += level_w * level_w
            sums[1] += level_w * recent_w
            sums[2] += recent_w * recent_w
            sums[3] += level_w * mean_w
            sums[4] += recent_w * mean_w

    def _note_plateau(self) -> None:
        """Remember a load that stands far above both the usual load and a busy day's, and is no mere spike."""
        until, feared_rise_w, _ = self._plateau
        rise_w = self.level_w - self._usual_w
        if self._recent_w - self._usual_w > rise_w / 4 > 0 and (self._now >= until or rise_w > feared_rise_w):
            rise_w = min(rise_w, self.level_w - self.day_ahead.busy_now_w())
            if self._now >= until or rise_w > feared_rise_w:
                self._plateau = (self._now + PLATEAU_FEARED_S, rise_w, self.level_w)

    def _review(self, seconds: float) -> None:
        """Forget a little, and fit the weights again."""
        keep = 0.5 ** (seconds / HALF_LIFE_S)
        self._peaks_w = [peak_w * keep**0.1 for peak_w in self._peaks_w]
        self._sums = [[total * keep for total in sums] for sums in self._sums]
        self._weights = [_fit_blend(*sums) for sums in self._sums]
        self._persistence = self._weights[2 * bisect_left(self._horizons_s, RECENT_S, hi=len(self._steps) - 1) + 1][0]
        self._profile_sums = [total * keep**0.3 for total in self._profile_sums]
        self._fit_profile_weight()
        self._first_rise *= 0.5 ** (seconds / FIRST_HALF_LIFE_S)

    def _fit_profile_weight(self) -> None:
        """Fit c = Σ step × error / Σ step², from a prior of one half, and keep it between 0 and 1."""
        squares_w2, products_w2 = self._profile_sums
        prior_w2 = (0.3 * self.peak_w) ** 2 + 1e-9
        self._profile_weight = min(1.0, max(0.0, (products_w2 + 0.5 * prior_w2) / (squares_w2 + prior_w2)))


def _fit_blend(ll: float, lr: float, rr: float, lm: float, rm: float) -> tuple[float, float]:
    """Return the least-squares weights of the level and the recent load, kept to a blend so that none overshoots.

    The arguments are the sums of products of the level (l), the recent load (r) and the coming mean (m).
    """
    ridge = 0.01 * ll + 1e-9
    ll, lm, rr, rm = ll + ridge, lm + 0.3 * ridge, rr + ridge, rm + 0.4 * ridge
    on_recent = min(1.0, max(0.0, (ll * rm - lr * lm) / (ll * rr - lr * lr)))
    return min(1.0 - on_recent, max(0.0, (lm - lr * on_recent) / ll)), on_recent
