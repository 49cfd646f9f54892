"""Picks from a meter's readings the pairs whose difference says what the nodes draw.

A change of duty acts at once, so it is read off two readings in a row. A switch does not: a wake takes effect late, and
a node is off, or up, before that is known. So a switch is read off the readings before it began and after it settled.
"""

import math
from typing import NamedTuple

from wattherd.control.power_model import NAMEPLATE_ERROR, SWING, TRANSITION, PowerModel
from wattherd.series.localtime import Series

MAX_SWITCH_READINGS = 20
"""Over more readings than this, the other load moves too far for a switch to be read off them."""


class Comparison(NamedTuple):
    """Holds a reading beside the counts x of the time when it was made."""

    value_w: float
    counts: Series
    doubt_w: float
    """The nodes may have drawn so much more or less than the counts say."""


class WattsLearner:
    """Teaches the power model from one meter. `mask` is what that meter sees of θ."""

    def __init__(self, model: PowerModel, mask: Series, size_w: float, least_step_w: float) -> None:
        self.teaches = True
        """A meter that sees only a share of a node, or that another monitor reads too, teaches nothing."""
        self.noise_w = size_w / 1000
        """The median change of the other load between readings."""
        self._model, self._mask = model, mask
        self._least_noise_w, self._least_step_w = size_w / 1e5, least_step_w
        self._settled: Comparison | None = None
        """The last reading in which no node was switching."""
        self._unsettled_readings = 0

    @property
    def awaits_switch(self) -> bool:
        """Say whether a switch has begun, and no reading has shown it settled."""
        return self._settled is not None and self._unsettled_readings > 0

    def reset(self) -> None:
        """Forget the reading that a switch would be compared with."""
        self._settled = None

    def take_step(self, before: Comparison, after: Comparison, now: float) -> None:
        """Learn from two readings in a row."""
        change, seen_w = (after.counts - before.counts) * self._mask, after.value_w - before.value_w
        parts_w = (self._model.theta_w * change).tolist()
        if self.teaches and self._is_large(parts_w):
            self._model.learn(change, seen_w, 3 * self.noise_w + before.doubt_w + after.doubt_w, now)
        # Equal steps up and down settle on the median, which the other load's rare jumps do not move.
        self.noise_w *= 1.02 if abs(seen_w - sum(parts_w)) > self.noise_w else 0.98
        self.noise_w = max(self.noise_w, self._least_noise_w)

    def take_switch(self, after: Comparison, is_settled: bool, now: float) -> None:
        """Learn the idle and transition watts once a switch has settled.

        The swing is left out: over several readings duty answers the other load, and so would seem to do nothing.
        """
        if not is_settled:
            self._unsettled_readings += 1
            return
        before, between, self._settled, self._unsettled_readings = self._settled, self._unsettled_readings, after, 0
        if before and self.teaches and 0 < between <= MAX_SWITCH_READINGS:
            change, theta_w = (after.counts - before.counts) * self._mask, self._model.theta_w
            duty_w, change[SWING] = float(theta_w[SWING] @ change[SWING]), 0.0
            seen_w = after.value_w - before.value_w - duty_w
            # Where half a boot is missing, a wake was lost. A dead node would otherwise teach that boots are free.
            boots_w = theta_w[TRANSITION][change[TRANSITION] > 0]
            was_lost = any(seen_w < float(theta_w @ change) - boots_w / 2)
            if self._is_large((theta_w * change).tolist()) and not was_lost:
                noise_w = 3 * self.noise_w * math.sqrt(between + 1) + NAMEPLATE_ERROR * abs(duty_w)
                self._model.learn(change, seen_w, noise_w + before.doubt_w + after.doubt_w, now)

    def take_shortfall(self, reading: Comparison, standby_w: float) -> None:
        """Lower the model where a reading is less than its running nodes, since the other load cannot be negative."""
        counts = reading.counts * self._mask
        parts_w = self._model.theta_w * counts
        excess_w = standby_w + float(parts_w.sum() - parts_w[TRANSITION].sum()) - reading.value_w - reading.doubt_w
        if self.teaches and excess_w > 3 * self.noise_w:
            self._model.lower(counts, 0.25 * excess_w)

    def _is_large(self, parts_w: list[float]) -> bool:
        return sum(map(abs, parts_w)) > 8 * self.noise_w + self._least_step_w
