"""Picks from a meter's readings the pairs whose difference says what the nodes draw.

A change of duty acts at once, so it is read off two readings in a row. A switch does not: a wake takes effect late, and
a node is off, or up, before that is known. So a switch is read off the readings before it began and after it settled.
"""

import math
from typing import NamedTuple

from wattherd.control.power_model import IDLE, NAMEPLATE_ERROR, SWING, TRANSITION, PowerModel
from wattherd.series.localtime import Series

MAX_SWITCH_READINGS = 20
"""Over more readings than this, the other load moves too far for a switch to be read off them."""


class Comparison(NamedTuple):
    """Holds a reading beside the counts x of the time when it was made."""

    value_w: float
    counts: Series
    doubt_w: float
    """The nodes may have drawn so much more or less than the counts say."""
    is_settled: bool
    """No node was switching."""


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
        """Learn from two readings in a row. While a node is switching, they teach only the swing."""
        change, error_w = self._difference(before, after)
        if not (before.is_settled and after.is_settled):
            change[IDLE] = change[TRANSITION] = 0.0
        self._teach(change, error_w, 3 * self.noise_w + before.doubt_w + after.doubt_w, now)
        # Equal steps up and down settle on the median, which the other load's rare jumps do not move.
        self.noise_w = max(self._least_noise_w, self.noise_w * (1.02 if abs(error_w) > self.noise_w else 0.98))

    def take_switch(self, after: Comparison, now: float) -> None:
        """Learn the idle and transition watts once a switch has settled.

        The swing is left out: over several readings duty answers the other load, and so would seem to do nothing.
        """
        if not after.is_settled:
            self._unsettled_readings += 1
            return
        before, between, self._settled, self._unsettled_readings = self._settled, self._unsettled_readings, after, 0
        if before and 0 < between <= MAX_SWITCH_READINGS:
            (change, error_w), theta_w = self._difference(before, after), self._model.theta_w
            duty_w, change[SWING] = float(theta_w[SWING] @ change[SWING]), 0.0
            # Where half a boot is missing, a wake was lost. A dead node would otherwise teach that boots are free.
            if all(error_w > -theta_w[TRANSITION][change[TRANSITION] > 0] / 2):
                noise_w = 3 * self.noise_w * math.sqrt(between + 1) + NAMEPLATE_ERROR * abs(duty_w)
                self._teach(change, error_w, noise_w + before.doubt_w + after.doubt_w, now)

    def take_shortfall(self, reading: Comparison, standby_w: float) -> None:
        """Lower the model where a reading is less than its running nodes, since the other load cannot be negative."""
        counts = reading.counts * self._mask
        parts_w = self._model.theta_w * counts
        excess_w = standby_w + float(parts_w.sum() - parts_w[TRANSITION].sum()) - reading.value_w - reading.doubt_w
        if self.teaches and excess_w > 3 * self.noise_w:
            self._model.lower(counts, 0.25 * excess_w)

    def _difference(self, before: Comparison, after: Comparison) -> tuple[Series, float]:
        """Return the change of x, and by how much more the reading rose than the model says."""
        change = (after.counts - before.counts) * self._mask
        return change, after.value_w - before.value_w - float(self._model.theta_w @ change)

    def _teach(self, change: Series, error_w: float, noise_w: float, now: float) -> None:
        """Put the error down to a change of x, if that is large enough to be told from the other load's."""
        if self.teaches and float(self._model.theta_w @ abs(change)) > 8 * self.noise_w + self._least_step_w:
            self._model.learn(change, error_w, noise_w, now)
