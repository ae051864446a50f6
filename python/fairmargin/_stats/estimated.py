"""Confidence bounds on rates that were estimated through a proxy for the groups.

Each row then counts towards every group, with either sign, so the estimates are noisier than
counts and err in opposite directions. The bounds are the normal approximation's, with the
estimates' sandwich covariance, and widened as Wilson's are where a rate rests on few rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._stats.exact import ordered_pairs
from fairmargin._stats.rates import share


@dataclass(frozen=True, eq=False)
class ProxyBounds:
    #: NaN for a group whose estimated total is not positive.
    values: FloatArray
    covariance: FloatArray
    #: How many rows of known group each rate is worth.
    rows: FloatArray

    @classmethod
    def of(
        cls, membership: FloatArray, hits: FloatArray, weights: FloatArray, squares: FloatArray
    ) -> "ProxyBounds":
        """`hits` is whether each row is selected, or the chance of that. `squares` is what a row
        adds to a variance: its weight if that is a count, and else the square."""
        totals = weights @ membership
        values = share((weights * hits) @ membership, totals).clip(0, 1)
        shares = membership / np.where(totals > 0, totals, np.inf)
        residuals = shares * (hits[:, np.newaxis] - np.nan_to_num(values))
        covariance = (residuals.T * squares) @ residuals
        covariance += (shares.T * (squares * hits * (1 - hits))) @ shares
        rows = np.nan_to_num(share(np.ones(len(totals)), squares @ np.square(shares)))
        return cls(values, covariance, rows)

    def among(self, kept: Codes | Mask) -> "ProxyBounds":
        return ProxyBounds(self.values[kept], self.covariance[kept][:, kept], self.rows[kept])

    def bounds(self, tail: float) -> tuple[FloatArray, FloatArray]:
        """Return lower and upper bounds that each fail with a probability of about `tail`."""
        low, high, scatter = self._widened(tail)
        margins = np.sqrt(scatter.diagonal())
        return (low - margins).clip(0, 1), (high + margins).clip(0, 1)

    def difference_floors(self, tail: float) -> FloatArray:
        """Return such a lower bound on p[i] - p[j], for all i != j."""
        low, high, scatter = self._widened(tail)
        i, j = ordered_pairs(len(low))
        margins = np.sqrt(np.maximum(scatter[i, i] + scatter[j, j] - 2 * scatter[i, j], 0))
        floors: FloatArray = np.maximum(low[i] - high[j] - margins, -1)
        return floors

    def ratio_floors(self, tail: float) -> FloatArray:
        """Return such a lower bound on p[i] / p[j], for all i != j.

        It is Fieller's: the r at which the bound on p[i] - r p[j] is 0, a root of a r² - 2 b r + c.
        """
        low, high, scatter = self._widened(tail)
        i, j = ordered_pairs(len(low))
        a, b = high[j] ** 2 - scatter[j, j], low[i] * high[j] - scatter[i, j]
        c = np.maximum(low[i].clip(0) ** 2 - scatter[i, i], 0)
        return np.nan_to_num(share(c, b + np.sqrt(np.maximum(b**2 - a * c, 0))))

    def _widened(self, tail: float) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the rates shifted down and up, and the covariance times z²."""
        squared = ndtri(tail) ** 2
        shifts = np.nan_to_num(share(np.full(len(self.rows), squared / 2), self.rows), nan=1)
        values = np.nan_to_num(self.values, nan=0.5)
        return values - shifts, values + shifts, squared * self.covariance + np.diag(shifts**2)
