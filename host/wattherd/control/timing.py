"""Finds a meter's timing: how often it has a new value, how late that is, and what span it is the mean of.

A reading that arrives at time t is taken to be the mean over [t − delay − averaging, t − delay].
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wattherd.control.power_model import PowerModel
from wattherd.series.localtime import Series
from wattherd.site.meters import Meter

ASSUMED_REFRESH_S = 60.0
"""A meter is taken to speak this seldom until it has shown otherwise."""
ASSUMED_REPEATS = 6
"""One that speaks more often is taken to renew its value in that time, or in this many samples if that is less."""
MAX_REFRESH_S = 330.0
"""A longer gap is an outage, unless the site states it."""
GAPS_KEPT, GAPS_NEEDED = 30, 3
MAX_DELAY_S, MAX_AVERAGE_S = 120.0, 300.0
"""The search goes this far. A site can state more."""
PRIOR_S = 20.0
"""Before any evidence, a timing is less likely by a factor of e for each so many seconds of age."""
PLAUSIBLE_LOSS, MAX_LOSS = 4.0, 40.0
"""A timing is ruled out at this loss above the best. The cap on the loss lets a meter's timing change."""
PROMPT_LOSS = 12.0
"""A breaker rules out a prompt meter only at this loss, since a wrong delay has it answer the wrong readings."""
STEP_ERROR = 0.15
"""The share of a step of the nodes by which the power model may be wrong."""


class ReadingTimes(NamedTuple):
    """Holds the earliest and the latest time at which a reading's span may end, and the length of that span."""

    earliest: float
    latest: float
    average_s: float

    @property
    def start(self) -> float:
        """Return the earliest time that may have gone into the reading."""
        return self.earliest - self.average_s


class RefreshEstimator:
    """Estimates the time between a meter's new values, or between all of its readings, from the last such gaps."""

    def __init__(self, stated_s: float | None, sample_s: float, assumed_s: float) -> None:
        self._stated_s, self._sample_s, self._assumed_s = stated_s, sample_s, assumed_s
        self.gaps_s: deque[float] = deque(maxlen=GAPS_KEPT)
        self.is_known = False
        self.usual_s = self.longest_s = 0.0
        """The median gap and the ninth decile. Neither is less than a sample."""
        self._estimate()

    @property
    def timeout_s(self) -> float:
        """Return the gap in which two are missed."""
        return self.longest_s + max(0.9 * self.usual_s, 1.0)

    def record(self, gap_s: float) -> None:
        """Take in one gap."""
        gap_s = max(gap_s, self._sample_s)
        if gap_s <= max(MAX_REFRESH_S, 3 * self._sample_s):
            changes_nothing = self.is_known and gap_s == self.usual_s == self.longest_s
            self.gaps_s.append(gap_s)
            if not changes_nothing:
                self._estimate()

    def _estimate(self) -> None:
        gaps_s = sorted(self.gaps_s)
        self.is_known = self._stated_s is not None or len(gaps_s) >= GAPS_NEEDED
        self.is_known = self.is_known or (len(gaps_s) == 2 and gaps_s[1] < 1.2 * gaps_s[0])
        if self._stated_s is not None:
            self.usual_s = self.longest_s = max(self._stated_s, self._sample_s)
        elif self.is_known:
            self.usual_s, self.longest_s = gaps_s[(len(gaps_s) - 1) // 2], gaps_s[(len(gaps_s) - 1) * 9 // 10]
        else:
            self.usual_s = self.longest_s = max(self._assumed_s, self._sample_s, *gaps_s)


class DelayEstimator:
    """Picks the delay and averaging that best explain how a meter follows the nodes' steps.

    Each candidate h predicts the change Δm_h of the nodes' draw between two readings. Its loss is the negative log
    likelihood of a Cauchy error, whose heavy tail keeps a jump of the other load from counting much:

        loss_h += log(1 + ((Δreading − Δm_h) / scale)²),   scale = noise + STEP_ERROR × max |Δm|

    One more candidate, Δm = 0, stands for a meter that does not see the nodes. While it leads, nothing is known.
    """

    def __init__(self, meter: Meter, sample_s: float) -> None:
        delays_s = [0.0, *_multiples(sample_s, MAX_DELAY_S, range(1, 13), 1.25)]
        averages_s = _multiples(sample_s, MAX_AVERAGE_S, (1, 2, 3, 6), 2.0)
        if meter.delay_seconds is not None:
            delays_s = [meter.delay_seconds]
        if meter.average_seconds is not None:
            averages_s = [max(sample_s, meter.average_seconds)]
        self._delays_s, self._averages_s = (grid.ravel() for grid in np.meshgrid(delays_s, averages_s))
        self._ages_s = self._delays_s + (self._averages_s - sample_s) / 2
        self._prior = (self._ages_s - self._ages_s.min()) / max(PRIOR_S, sample_s / 2)
        self._loss = np.append(self._prior, PLAUSIBLE_LOSS)
        self._sample_s = sample_s
        self.reach_s = max(delays_s) + max(averages_s)
        """How far back the slowest candidate looks."""
        self.delay_s = self.average_s = 0.0
        self.age_s = 0.0
        """How much older than a prompt meter's the middle of a reading's span is."""
        self.younger_s = self.older_s = 0.0
        """By how much a reading may be younger or older than the best candidate says."""
        self.is_known = False
        self.may_be_prompt = True
        """The timing is unknown, or is known from so few steps that jumps of the other load could have feigned it."""
        self._estimate()

    def compare(
        self, model: PowerModel, weights_w: Series, times: tuple[float, float], seen_w: float, noise_w: float
    ) -> None:
        """Score every candidate on two readings, which arrived at `times` and differ by `seen_w`."""
        ends = np.array(times)[:, None] - self._delays_s
        before_w, after_w = model.mean_draws_w(weights_w, ends - self._averages_s, ends)
        predicted_w = after_w - before_w
        # Small moves are mostly the controller's answers to noise, and would bias the estimate.
        if float(predicted_w.max() - predicted_w.min()) > 3 * noise_w:
            scale_w = noise_w + STEP_ERROR * float(abs(predicted_w).max())
            loss = self._loss + np.log1p(((seen_w - np.append(predicted_w, 0.0)) / scale_w) ** 2)
            self._loss = np.minimum(loss - loss.min(), MAX_LOSS)
            self._estimate()

    def reading_times(self, now: float, slack_s: float) -> ReadingTimes:
        """Return when a reading that has just arrived may have been made, with `slack_s` more on either side."""
        end = now - self.delay_s
        return ReadingTimes(end - self.older_s - slack_s, min(now, end + self.younger_s + slack_s), self.average_s)

    def dump_state(self) -> dict[str, Any]:
        """Return the losses, and enough of the candidates to tell whether they are still the same."""
        return {"candidates": self._signature(), "loss": self._loss.round(2).tolist()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back the losses, unless the sample or the stated timing has changed."""
        if state["candidates"] == self._signature() and len(state["loss"]) == len(self._loss):
            self._loss = np.array(state["loss"], dtype=float)
            self._estimate()

    def _signature(self) -> list[float]:
        return [self._sample_s, float(self._delays_s[-1]), float(self._averages_s[-1])]

    def _estimate(self) -> None:
        loss, unseen_loss = self._loss[:-1], float(self._loss[-1])
        if unseen_loss < loss.min():
            loss = self._prior
        best = int(loss.argmin())
        plausible_s = self._ages_s[loss < loss[best] + PLAUSIBLE_LOSS] - self._ages_s[best]
        self.delay_s, self.average_s = float(self._delays_s[best]), float(self._averages_s[best])
        self.age_s = float(self._ages_s[best])
        self.younger_s, self.older_s = -float(plausible_s.min()), float(plausible_s.max())
        is_narrow = self.younger_s + self.older_s <= max(self._sample_s, self.age_s / 2)
        self.is_known = is_narrow and unseen_loss > self._loss[best] + PLAUSIBLE_LOSS
        is_feigned = self.delay_s > self._delays_s[0] and loss[0] < loss[best] + PROMPT_LOSS
        self.may_be_prompt = not self.is_known or bool(is_feigned)


def _multiples(sample_s: float, most_s: float, first: "range | tuple[int, ...]", ratio: float) -> list[float]:
    """Return whole numbers of samples up to `most_s`, and at least two: those in `first`, then ever wider apart."""
    counts = list(first)
    while counts[-1] * sample_s < most_s:
        counts.append(min(math.ceil(counts[-1] * ratio), math.ceil(most_s / sample_s)))
    return [count * sample_s for count in counts if count <= 2 or (count - 1) * sample_s < most_s]
