"""A regression's targets, and their bins."""

from typing import Any

import numpy as np

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._data.labels import label_column
from fairmargin._data.weights import as_float_column

# The squares of larger ones, times their weights, could overflow.
_LARGEST_TARGET = 1e100


def as_targets(y: Any, n_rows: int, present: Mask | None, name: str = "y") -> FloatArray:
    """Return a finite number for each row. Rows where `present` is false are not read."""
    if y is None:
        raise ValueError(f"This call requires {name} to be passed, but the target {name} is None.")
    values = as_float_column(label_column(y, name), n_rows, name)
    if present is not None:
        values = np.where(present, values, 0.0)
    if np.isnan(values).any():
        raise ValueError(f"Input {name} contains NaN. Drop those rows, or fill them in.")
    if np.abs(values).max(initial=0) > _LARGEST_TARGET:
        raise ValueError(
            f"Input {name} contains infinity or a value too large: beyond 1e100, it needs scaling."
        )
    return values


def quantile_edges(targets: FloatArray, weights: FloatArray, n_bins: int) -> FloatArray:
    """Return the inner edges of bins of about equal weight. A bin includes its upper edge.

    Equal targets stay together, so there may be fewer bins.
    """
    targets, weights = targets[weights > 0], weights[weights > 0]
    levels = np.arange(1, n_bins) / n_bins
    edges = np.unique(np.quantile(targets, levels, weights=weights, method="inverted_cdf"))
    top = targets.max()
    if len(edges) and edges[-1] == top and (below := targets[targets < top]).size:
        edges[-1] = below.max()  # A common largest value gets a bin of its own.
    inner: FloatArray = np.unique(edges[edges < top])
    return inner
