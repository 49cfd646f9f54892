"""The regression estimator of survey sampling, which `estimate` applies to spans of time.

Each unit has features f that are known, and a value y that is dear to find. Units are drawn with a chance in proportion
to a size s, which is a weighted sum of their features. With the sums over all units, and n draws:

    b = least squares of y / s on f / s, over the draws
    total of y = b . sum(f)
    standard error = sum(s) * std(y / s - b . f / s) / sqrt(n)

The total is sound even where y is not linear in f, since s is a sum of the features. A good fit only lessens the error.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wattherd.series.localtime import Series

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Fit(NamedTuple):
    total: float
    standard_error: float
    coefficients: Series


class Survey:
    """`features` has a row for each feature and a column for each unit. `shares` are the features' parts of the size.

    The draws are spread evenly over the order of `strata`, however many are made. No dice are thrown, so the same
    input gives the same answer.
    """

    def __init__(self, features: Series, shares: Series, strata: Series) -> None:
        self._features, self._sums = features, features.sum(axis=1)
        self._sizes = np.divide(shares, self._sums, out=np.zeros(len(shares)), where=self._sums > 0) @ features
        self._order = np.argsort(strata, kind="stable")
        self._cumulative = np.cumsum(self._sizes[self._order])
        self.drawn: list[int] = []

    @property
    def empty(self) -> bool:
        """Say whether there is no unit to draw."""
        return not self._cumulative[-1] > 0

    def draw(self) -> int:
        """Return one more unit. A large one may come again."""
        place = (0.5 + len(self.drawn) * GOLDEN_RATIO) % 1 * self._cumulative[-1]
        self.drawn.append(int(self._order[np.searchsorted(self._cumulative, place, "right")]))
        return self.drawn[-1]

    def fit(self, values: Sequence[float]) -> Fit:
        """Estimate the total from the value of each draw."""
        if not values:
            return Fit(0.0, 0.0, np.zeros(len(self._sums)))
        sizes, scales = self._sizes[self.drawn], np.where(self._sums > 0, self._sums, 1.0)
        rows, targets = (self._features[:, self.drawn] / sizes).T / scales, np.array(values) / sizes
        # Features that the draws can hardly tell apart are fitted as one, which keeps the fit from wild guesses.
        scaled, _, rank, _ = np.linalg.lstsq(rows, targets, rcond=0.02)
        variance = float(np.sum((targets - rows @ scaled) ** 2)) / max(1, len(values) - int(rank))
        error = float(self._cumulative[-1]) * math.sqrt(variance / len(values))
        return Fit(float(scaled / scales @ self._sums), error, scaled / scales)
