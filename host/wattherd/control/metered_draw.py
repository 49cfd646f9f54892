"""The part of the nodes' modelled draw that one meter sees, and how far off that may be for a reading."""

import math
from collections.abc import Mapping

import numpy as np

from wattherd.control.nodes import NodeClass
from wattherd.control.power_model import SWING, TRANSITION, PowerModel
from wattherd.control.timing import ReadingTimes
from wattherd.series.localtime import Series

LEAST_DRAW = (0.5, 0.25, 0.0)
"""The nodes surely draw these shares of their modelled idle, swing and transition watts. A wake may have been lost."""


class MeteredDraw:
    """Turns the power model's counts x into watts at a meter. `shares` is what it sees of each node class."""

    def __init__(self, shares: Mapping[NodeClass, float], model: PowerModel, sample_s: float) -> None:
        self.shares, self.model, self._sample_s = shares, model, sample_s
        self.mask = model.mask(shares)
        self.standby_w = sum(share * each.off_w * len(each.names) for each, share in shares.items())
        self._least_mask = self.mask * np.resize(LEAST_DRAW, len(self.mask))
        self._weights_w, self._version = self.mask, -1

    @property
    def weights_w(self) -> Series:
        """Return the watts that each count adds to a reading."""
        if self._version != self.model.version:
            self._weights_w, self._version = self.mask * self.model.theta_w, self.model.version
        return self._weights_w

    def watts(self, counts: Series) -> float:
        """Return what the nodes add to a reading at these counts."""
        return self.standby_w + float(self.weights_w @ counts)

    def least_w(self, counts: Series) -> float:
        """Return what they surely add, however wrong the model is."""
        return float(self._least_mask @ (self.model.theta_w * counts))

    def swing_w(self, counts: Series) -> float:
        """Return the part of their draw that duty 0 would take away."""
        return float(self.weights_w[SWING] @ counts[SWING])

    def step_w(self, before: Series, after: Series) -> float:
        """Return how far their draw moves, up or down, between two counts."""
        return abs(float(self.weights_w @ (after - before)))

    def unsettled_w(self, since: float) -> float:
        """Return the full draw of the nodes that have been switching since a time, and so may have drawn anything."""
        return sum([share * each.unsettled(since) * each.most_w for each, share in self.shares.items()])

    def stopping_w(self, since: float) -> float:
        """Return the draw of the nodes that have been stopping since a time. Each is off before that is known."""
        return sum([share * each.stopping_since(since) * each.transition_w for each, share in self.shares.items()])

    def range_w(self, counts: Series, times: ReadingTimes, unsettled_w: float) -> tuple[float, float]:
        """Return by how much the nodes may have drawn less, and more, than `counts` say when a reading was made.

        Too little taken off passes for a fall of the other load, so the least is sought over all of `times`.
        """
        model, weights_w, (earliest, latest, average_s) = self.model, self.weights_w, times
        if not self.shares or (earliest == latest and not unsettled_w):
            return 0.0, 0.0
        ends = np.linspace(earliest, latest, 1 + math.ceil((latest - earliest) / self._sample_s))
        draws_w = least_w = model.mean_draws_w(weights_w, ends - average_s, ends)
        if unsettled_w:
            sure_w = weights_w.copy()
            sure_w[TRANSITION] = 0.0
            least_w = np.maximum(draws_w - unsettled_w, model.mean_draws_w(sure_w, ends - average_s, ends))
        draw_w, low_w = float(weights_w @ counts), float(least_w.min())
        return max(0.0, draw_w - low_w), max(0.0, float(draws_w[0]) - draw_w, float(draws_w[-1]) - draw_w)
