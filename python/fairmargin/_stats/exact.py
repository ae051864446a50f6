"""Confidence bounds on rates, and on their differences and ratios, that hold at every size.

A rate's Clopper-Pearson limit at the level Φ(z) fails no more often than a standard normal Z
exceeds z. Two groups have separate rows, so their Z are independent. Take *corners* (a, b) such
that, with the chance wanted, some corner has Z₁ ≤ a and Z₂ ≤ b. Then with that chance the first
rate is below its limit at a, and the second above its limit at b, for some corner. So the worst
corner bounds the difference, and the ratio too.

One corner is Bonferroni's bound, whose margin is 1.7 times the normal approximation's. Many along
a line come near to the latter. They lie on a wide arc, so that little is lost if the line's slope,
which is set by the groups' sizes alone, does not suit their rates.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, ndtr, ndtri

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._stats.rates import share

_CORNERS = 48
#: How far behind the origin the arc's centre lies, and how widely the corners spread along it.
_SETBACK, _SPREAD = 6.0, 1.7
#: The outermost corners lie at least this much further out than the tail, so little passes them.
_BEYOND_TAIL = 2.0
#: The slopes are rounded to so many, whose corners are kept.
_SLOPES = 32
#: Past this, pairs would take long, and the spread of many rates dwarfs what corners save.
MOST_GROUPS_IN_PAIRS = 16
#: How far the chance below a quantile may be from the one wanted, as a share of that.
_QUANTILE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class ExactBounds:
    """For each group, how many independent rows there are, and how many of them are selected."""

    hits: FloatArray
    rows: FloatArray
    #: Above 1, so many corners merge into one that covers them. That is quicker, and never tighter.
    coarseness: int = 1

    @property
    def values(self) -> FloatArray:
        return share(self.hits, self.rows)

    def bounds(self, tail: float) -> tuple[FloatArray, FloatArray]:
        """Return lower and upper bounds that each fail with a probability of at most `tail`."""
        misses = self.rows - self.hits
        return _floor(self.hits, misses, tail), 1 - _floor(misses, self.hits, tail)

    def difference_floors(self, tail: float) -> FloatArray:
        """Return such a lower bound on p[i] - p[j], for all i != j."""
        low, high = self._corners(tail)
        floors: FloatArray = (low - high).min(axis=1)
        return floors

    def ratio_floors(self, tail: float) -> FloatArray:
        """Return such a lower bound on p[i] / p[j], for all i != j."""
        low, high = self._corners(tail)
        floors: FloatArray = (low / high).min(axis=1)
        return floors

    def _corners(self, tail: float) -> tuple[FloatArray, FloatArray]:
        """Return the limits under p[i] and over p[j], as pairs x corners."""
        i, j = ordered_pairs(len(self.rows))
        if len(self.rows) > MOST_GROUPS_IN_PAIRS:
            low, high = self.bounds(tail / 2)
            return low[i, np.newaxis], high[j, np.newaxis]
        angles = np.arctan2(np.sqrt(self.rows[i]), np.sqrt(self.rows[j]))
        slopes = np.rint(angles / (np.pi / 2) * _SLOPES).astype(int).tolist()
        tails = np.array([_corner_tails(slope, tail) for slope in slopes])
        tails = tails.reshape(len(i), 2, -1, self.coarseness).min(axis=3)
        hits, misses = self.hits[:, np.newaxis], (self.rows - self.hits)[:, np.newaxis]
        return _floor(hits[i], misses[i], tails[:, 0]), 1 - _floor(misses[j], hits[j], tails[:, 1])


def ordered_pairs(count: int) -> tuple[Codes, Codes]:
    i, j = np.nonzero(~np.eye(count, dtype=bool))
    return i, j


def beta_quantile(a: FloatArray, b: FloatArray, tail: float | FloatArray) -> FloatArray:
    """Return the x that a Beta(a, b) variable is below with a chance of `tail`.

    SciPy's inverse is far off for some shapes, such as (9100, 1000), where its distribution
    function is right. So that checks each answer, and finds the wrong ones again by bisection.
    """
    x: FloatArray = betaincinv(a, b, tail)
    is_right = np.abs(betainc(a, b, x) - tail) <= _QUANTILE_TOLERANCE * tail
    if (is_wrong := ~(is_right | np.isnan(a + b))).any():
        a, b, tail = (each[is_wrong] for each in np.broadcast_arrays(a, b, tail))
        # Floats are in the order of their bits, of which those below 2 have 62.
        bits = np.zeros(len(a), dtype=np.int64)
        for place in reversed(range(62)):
            higher = bits | (1 << place)
            bits = np.where(betainc(a, b, higher.view(np.float64)) <= tail, higher, bits)
        x[is_wrong] = bits.view(np.float64)
    return x


def _floor(hits: FloatArray, misses: FloatArray, tail: float | FloatArray) -> FloatArray:
    """Clopper and Pearson's lower limit."""
    return np.where(hits > 0, beta_quantile(np.maximum(hits, 1), misses + 1, tail), 0.0)


@lru_cache(maxsize=1024)
def _corner_tails(slope: int, tail: float) -> FloatArray:
    """Return Φ(-a) and Φ(-b) of corners which all miss (Z₁, Z₂) with a chance of `tail`."""
    facing = slope / _SLOPES * np.pi / 2
    centre = -_SETBACK * np.array([[np.cos(facing)], [np.sin(facing)]])
    along = _SPREAD * ndtri((np.arange(_CORNERS) + 0.5) / _CORNERS)
    along *= max(1.0, (_BEYOND_TAIL - ndtri(tail)) / along[-1])

    def tails_at(radius: float) -> FloatArray:
        angles = np.clip(facing + along / radius, 0, np.pi / 2)
        tails: FloatArray = ndtr(-(centre + radius * np.array([np.cos(angles), np.sin(angles)])))
        return tails

    def excess(radius: float) -> float:
        # Along the arc, a falls and b rises. Z₁ is beyond the first corner, or between two.
        first, second = tails_at(radius)
        return float(first[0] + np.diff(first, append=1) @ second - tail)

    precision = 1e-9
    return tails_at(brentq(excess, _SETBACK - 1, _SETBACK + 30, xtol=precision) + 2 * precision)
