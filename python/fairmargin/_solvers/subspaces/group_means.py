"""The groups' mean rows, from rows in memory or on Dask's workers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fairmargin._base.arrays import FloatArray
from fairmargin._dask._tasks import fold
from fairmargin._dask._training import Block, DistributedRows
from fairmargin._data.sample import Sample
from fairmargin._solvers.subspaces.elimination import GroupMeans
from fairmargin._stats.constraints import Constraints

_BLOCK_ENTRIES = 2**18
# Sums run down a block's rows one by one, so their rounding grows with its height.
_TALLEST_BLOCK = 2048
_ORIGIN_SAMPLE = 15
OVERFLOW = "The values of X overflow. X needs scaling: scale the features."


def group_means(X: Any, sample: Sample, constraints: Constraints) -> GroupMeans:
    """Average the rows from `training_rows` with each of the constraints' columns of weights."""
    if isinstance(X, DistributedRows):
        return _distributed_means(X, constraints)
    require_finite(X if sample.is_present.all() else X[sample.is_present])
    return _checked(_weighted_sums(X, constraints, _typical_row(X, constraints.rows)))


def _distributed_means(rows: DistributedRows, of_cells: Constraints) -> GroupMeans:
    sample = rows.typical_rows()
    origin = _typical_row(sample, np.arange(sample.shape[0]))
    constants = [{"of_cells": of_cells.on_rows(span), "origin": origin} for span in rows.spans]
    return _checked(fold(_add_means, rows.map(_sums_of_block, constants)))


def _typical_row(X: Any, rows: Any) -> FloatArray:
    """Measured from this row, a large offset costs no digits and a constant column is 0."""
    if not len(rows):
        return np.zeros(X.shape[1])
    sample = rows[:: -(-len(rows) // _ORIGIN_SAMPLE)]
    median: FloatArray = np.sort(dense_copy(X[sample]), axis=0)[len(sample) // 2]
    return median


def _weighted_sums(X: Any, constraints: Constraints, origin: FloatArray) -> GroupMeans:
    n_means = len(constraints.starts) - 1
    means, magnitudes = np.zeros((n_means, X.shape[1])), np.zeros(X.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        for column, mean in enumerate(means):
            entries = slice(constraints.starts[column], constraints.starts[column + 1])
            rows, weights = constraints.rows[entries], constraints.coefficients[entries]
            for block in row_slices(len(rows), X.shape[1]):
                shifted = dense_copy(X[rows[block]])
                shifted -= origin
                mean += weights[block] @ shifted
                magnitudes += np.abs(weights[block]) @ np.abs(shifted, out=shifted) / n_means
    return GroupMeans(means, magnitudes, constraints.band_starts)


def _sums_of_block(block: Block, of_cells: Constraints, origin: FloatArray) -> GroupMeans:
    present = block.membership.shares > 0
    require_finite(block.X if present.all() else block.X[present])
    return _weighted_sums(block.X, block.constraints(of_cells), origin)


def _add_means(*parts: GroupMeans) -> GroupMeans:
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.sum([part.means for part in parts], axis=0)
        magnitudes = np.sum([part.magnitudes for part in parts], axis=0)
    return GroupMeans(means, magnitudes, parts[0].band_starts)


def _checked(groups: GroupMeans) -> GroupMeans:
    with np.errstate(over="ignore"):
        # This bounds every difference of means, too.
        if not np.isfinite(2 * len(groups.means) * groups.magnitudes).all():
            raise ValueError(OVERFLOW)
    return groups


def require_finite(X: Any) -> None:
    # Not scikit-learn's check, which `assume_finite` switches off: one NaN would spoil every row.
    if not np.isfinite(X.data if sparse.issparse(X) else X).all():
        raise ValueError("X contains NaN or infinity. Drop those rows or fill them in.")


def row_slices(n_rows: int, n_columns: int) -> Iterator[slice]:
    height = min(_TALLEST_BLOCK, 1 + _BLOCK_ENTRIES // n_columns)
    return (slice(start, start + height) for start in range(0, n_rows, height))


def dense_copy(rows: Any) -> FloatArray:
    if sparse.issparse(rows):
        return np.asarray(rows.toarray(), dtype=np.float64)
    return np.array(rows, dtype=np.float64, order="C")
