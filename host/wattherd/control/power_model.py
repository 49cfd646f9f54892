"""The model of what the nodes draw, now and in the last minutes, and how it is learnt from the meters.

The model is linear: draw = standby + θ·x. For each node class, x holds three counts (running nodes, duty × busy
nodes, and nodes that boot or stop), and θ holds the watts of each (idle, swing and transition). Classes whose
nodes measure their own cards or processors have a second block, with those watts in x and a θ of 1 that is not learnt.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wattherd.control.nodes import NodeClass
from wattherd.series.localtime import HOUR, Series

NAMEPLATE_ERROR = 0.15
"""A stated figure is taken to be off by this share (one standard deviation) until a meter says more."""
PRIOR_CORRELATION = ((1.0, 0.0, 0.5), (0.0, 1.0, 0.3), (0.5, 0.3, 1.0))
"""A node that draws more than stated while it boots tends to do so at idle and under load too."""
DRIFT = (0.03, 0.12, 0.03)
"""The share by which idle, swing and transition watts may drift in an hour. The swing depends on the jobs."""
LEARNABLE = (0.25, 4.0)
"""What is learnt stays within these multiples of the stated figure."""
NONLINEARITY = 0.1
"""The share of a step that a linear model may miss."""
IDLE, SWING, TRANSITION = slice(0, None, 3), slice(1, None, 3), slice(2, None, 3)
"""The places of each kind of figure in θ and x."""


class PowerModel:
    """Holds θ with its variances, and the history of x that late readings are compared with."""

    def __init__(self, classes: Sequence[NodeClass]) -> None:
        self.classes = classes
        self._metered = [each for each in classes if each.is_metered]
        learnt_w = [w for each in classes for w in (each.idle_w, each.swing_w, each.transition_w)]
        self.stated_w = np.array([*learnt_w, *(0.0, 1.0, 0.0) * len(self._metered)])
        doubted_w = np.array([*learnt_w, *(0.0, 0.0, 0.0) * len(self._metered)])
        self.theta_w = self.stated_w.copy()
        self.version = 0
        """Rises whenever θ changes."""
        self.history_s = 0.0
        """How much history the meters need."""
        self._prior_w2 = (NAMEPLATE_ERROR * doubted_w) ** 2
        deviations_w = (NAMEPLATE_ERROR * doubted_w).reshape(-1, 3, 1)
        self._covariance_w2 = deviations_w * np.array(PRIOR_CORRELATION) * deviations_w.transpose(0, 2, 1)
        """P, as one block of three by three for each class."""
        self._variance_w2 = np.einsum("nii->ni", self._covariance_w2)
        """A view of P's diagonal."""
        self._drift_w2_per_s = (np.resize(DRIFT, len(doubted_w)) * doubted_w) ** 2 / HOUR
        self._learnt_at: float | None = None
        self._times: list[float] = []
        self._counts: list[Series] = []
        """Each x holds from its time to the next. The first also stands for all time before it."""
        self._last_counts: list[float] = []
        self._publish()

    @property
    def has_history(self) -> bool:
        """Say whether x has been recorded at all."""
        return bool(self._times)

    @property
    def known_since(self) -> float:
        """Return when the history of x begins."""
        return self._times[0]

    @property
    def changed_at(self) -> float:
        """Return when x last changed."""
        return self._times[-1]

    @property
    def counts(self) -> Series:
        """Return x as it was last recorded."""
        return self._counts[-1] if self._counts else np.zeros(len(self.theta_w))

    def mask(self, shares: Mapping[NodeClass, float]) -> Series:
        """Return the factors that turn θ into what a meter or a zone sees, from its share of each class."""
        return np.repeat([shares.get(each, 0.0) for each in (*self.classes, *self._metered)], 3)

    def record(self, now: float) -> bool:
        """Note the counts that hold from now on, and say whether they have changed."""
        counts: list[float] = []
        for each in self.classes:
            swing_count = each.duty * each.busy if each.swing_count is None else each.swing_count
            counts += (len(each.running), swing_count, len(each.booting) + len(each.stopping))
        for each in self._metered:
            counts += (0.0, each.device_w, 0.0)
        if counts == self._last_counts:
            return False
        self._last_counts = counts
        times = self._times
        if times and times[-1] == now:
            self._counts[-1] = np.array(counts, dtype=float)
            return True
        times.append(now)
        self._counts.append(np.array(counts, dtype=float))
        if len(times) > 8 and times[8] < now - self.history_s:
            del times[:8], self._counts[:8]
        return True

    def follow_clock(self, step_s: float) -> None:
        """Move the history with a clock that was set, so that late readings still meet the draw of their time."""
        self._times, self._learnt_at = [time + step_s for time in self._times], None

    def take_history(self, earlier: "PowerModel") -> None:
        """Go on from an earlier model's history, if it has the same nodes."""
        layouts = [[each.names for each in (*model.classes, *model._metered)] for model in (self, earlier)]
        if layouts[0] == layouts[1]:
            self._times, self._counts, self._last_counts = list(earlier._times), list(earlier._counts), []
            for each, before in zip(self.classes, earlier.classes, strict=True):
                each.settle_times, each.settled_at = dict(before.settle_times), before.settled_at
                for name, deadline in before.stopping.items():
                    each.settle(name, deadline)

    def mean_counts(self, start: float, end: float) -> Series:
        """Return the mean of x over a span of the past."""
        times, counts = self._times, self._counts
        n = max(0, bisect_right(times, end - 1e-6) - 1)
        if not n or times[n] <= start + 1e-6:
            return counts[n]
        total, until = counts[n] * (end - times[n]), times[n]
        while until > start:
            n -= 1
            since = max(start, times[n]) if n else start
            total += counts[n] * (until - since)
            until = since
        return total / (end - start)

    def mean_draws_w(self, weights_w: Series, starts: Series, ends: Series) -> Series:
        """Return the mean of weights·x over each of many spans of the past."""
        edges = np.array([*self._times, max(self._times[-1], float(ends.max())) + 1.0])
        edges[0] = min(edges[0], float(starts.min()))
        energy_j = np.append(0.0, np.cumsum((np.array(self._counts) @ weights_w) * np.diff(edges)))
        means: Series = (np.interp(ends, edges, energy_j) - np.interp(starts, edges, energy_j)) / (ends - starts)
        return means

    def learn(self, change: Series, error_w: float, noise_w: float, now: float) -> None:
        """Take in that a meter moved by `error_w` more than θ says while x changed by `change`.

        This is a Kalman filter with the covariance P. It works on differences between readings, in which the level
        of the other load cancels out:

            e = seen − θ·Δx
            S = max(Δxᵀ P Δx + noise² + (NONLINEARITY × Σ |θ Δx|)², e² / 2)
            θ += P Δx e / S,   P −= (P Δx)(P Δx)ᵀ / S

        The term in e² makes a large surprise count less, since it is more likely a jump of the other load.
        """
        if self._learnt_at is not None:
            drifted_w2 = self._variance_w2.ravel() + self._drift_w2_per_s * (now - self._learnt_at)
            self._variance_w2[:] = np.minimum(drifted_w2, self._prior_w2).reshape(-1, 3)
        self._learnt_at = now
        parts_w = self.theta_w * change
        blocks = self._covariance_w2 @ change.reshape(-1, 3, 1)
        leverage = blocks.ravel()
        spread_w2 = float(leverage @ change) + noise_w**2 + (NONLINEARITY * float(abs(parts_w).sum())) ** 2
        spread_w2 = max(spread_w2, error_w**2 / 2)
        if spread_w2:
            self._covariance_w2 -= blocks * blocks.transpose(0, 2, 1) / spread_w2
            self._move(leverage * (error_w / spread_w2))

    def lower(self, counts: Series, excess_w: float) -> None:
        """Lower θ·x by `excess_w`, mostly through the figures that may drift: θ −= Q x × excess / Σ Q x²."""
        leverage = (self._drift_w2_per_s * HOUR + self._variance_w2.ravel()) * counts
        leverage[TRANSITION] = 0.0
        if spread_w2 := float(leverage @ counts):
            self._move(leverage * (-excess_w / spread_w2))

    def dump_state(self) -> dict[str, Any]:
        """Return the stated watts, the learnt watts and the variance of each figure, by each class's first node."""
        rows = np.stack([self.stated_w, self.theta_w, self._variance_w2.ravel()], axis=1).reshape(-1, 3, 3).tolist()
        return {each.names[0]: figures for each, figures in zip(self.classes, rows, strict=False)}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Take back the figures whose stated watts have not changed."""
        for n, each in enumerate(self.classes):
            for index, (stated, watts, variance) in enumerate(state.get(each.names[0], ())[:3], 3 * n):
                if stated == self.stated_w[index]:
                    self.theta_w[index], self._variance_w2.flat[index] = float(watts), float(variance)
                    self._covariance_w2[n] *= np.eye(3)
        self._publish()

    def _move(self, step_w: Series) -> None:
        lowest_w, highest_w = LEARNABLE[0] * self.stated_w, LEARNABLE[1] * self.stated_w
        self.theta_w = np.minimum(np.maximum(self.theta_w + step_w, lowest_w), highest_w)
        self._publish()

    def _publish(self) -> None:
        """Copy θ to the node classes, where the rules read it."""
        self.version += 1
        theta_w, variance_w2 = self.theta_w.tolist(), self._variance_w2.tolist()
        for n, each in enumerate(self.classes):
            each.idle_w, each.swing_w, each.transition_w = theta_w[3 * n : 3 * n + 3]
            each.variance_w2 = max(variance_w2[n][0] + variance_w2[n][1], variance_w2[n][2])
