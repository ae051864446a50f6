"""From the groups' mean rows to the projections under which those means are equal.

Nothing here sees the rows themselves, so the means may come from anywhere.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from fairmargin._base.arrays import Codes, FloatArray

# A difference of means below this share of the column's magnitude is taken for rounding.
_NOISE = 1e-13
# Rows in one call of LAPACK or BLAS, during which Python cannot be interrupted.
_BATCH = 64
_COLUMNS_IN_BATCH = 1024
_PIVOT_SLACK = 0.1


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """Each group's mean row, measured from any one origin."""

    #: One row for each column of a `Constraints`.
    means: FloatArray
    #: Each feature's mean distance from the origin, which bounds the rounding in `means`.
    magnitudes: FloatArray
    #: As in `Constraints`.
    band_starts: NDArray[np.int64]


def eliminate(groups: GroupMeans) -> tuple[FloatArray, Codes]:
    """Return a basis of the differences between means, and its pivot columns.

    The basis is in reduced echelon form: the identity on the pivots. Each pivot is the largest
    entry left, which for one constraint is the argmax |u| of Donini et al.'s Eq. 15.
    """
    rows = _independent_differences(groups)
    noise = _NOISE * groups.magnitudes
    pivots: list[int] = []
    for done in range(len(rows)):
        rest = rows[done:]
        # Rounding in a column of huge values must not outbid a real difference in a small one.
        rest[np.abs(rest) <= noise] = 0.0
        if not rest.any():
            break
        row, pivot = divmod(int(np.abs(rest).argmax()), rows.shape[1])
        unit = rest[row] / rest[row, pivot]
        rest[row] = rest[0]
        rows -= np.outer(rows[:, pivot], unit)
        rows[done] = unit
        pivots.append(pivot)
    return rows[: len(pivots)], np.array(pivots, dtype=np.intp)


def orthonormalise(basis: FloatArray) -> FloatArray:
    """Return orthonormal rows that span the same space as an echelon basis."""
    if not len(basis):
        return basis
    # Unlike Householder's QR, combining whole rows keeps tiny entries accurate and zeros zero.
    # The second pass removes what the first loses by squaring the condition number.
    for _ in range(2):
        parts = np.array_split(basis, -(-basis.shape[1] // _COLUMNS_IN_BATCH), axis=1)
        factor = np.linalg.cholesky(sum(part @ part.T for part in parts))
        basis = np.hstack([linalg.solve_triangular(factor, part, lower=True) for part in parts])
    return basis


def _independent_differences(groups: GroupMeans) -> FloatArray:
    bands = [groups.means[start:stop] for start, stop in pairwise(groups.band_starts)]
    differences = np.concatenate([groups.means[:0], *(band[1:] - band[0] for band in bands)])
    if not len(differences):
        return differences
    # Rank is judged with every column in its own units, or small ones would pass for noise.
    relative = differences / np.where(groups.magnitudes > 0, groups.magnitudes, 1.0)
    independent: FloatArray = differences[_independent_rows(relative)]
    return independent


def _independent_rows(rows: FloatArray) -> Codes:
    """Pivot on the longest rows that are left, a batch at a time.

    One QR of them all would not answer Ctrl-C for seconds.
    """
    noise = _NOISE * np.sqrt(max(rows.shape))
    left, chosen = np.arange(len(rows)), [np.arange(0)]
    while len(left) and (lengths := np.sqrt(np.einsum("ij,ij->i", rows, rows))).max() > noise:
        by_length = np.argsort(-lengths, kind="stable")
        batch, others = np.sort(by_length[:_BATCH]), by_length[_BATCH:]
        basis, triangle, order = linalg.qr(rows[batch].T, mode="economic", pivoting=True)
        # A pivot far shorter than a row outside the batch would spread its rounding into that row.
        least = max(noise, _PIVOT_SLACK * lengths[others].max(initial=0.0))
        rank = max(1, np.count_nonzero(np.abs(triangle.diagonal()) > least))
        chosen.append(left[batch[order[:rank]]])
        rest = np.setdiff1d(np.arange(len(left)), batch[order[:rank]])
        left, rows, basis = left[rest], rows[rest], basis[:, :rank]
        for start in range(0, len(rows), _BATCH):
            part = rows[start : start + _BATCH]
            part -= (part @ basis) @ basis.T
    return np.concatenate(chosen)
