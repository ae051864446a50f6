"""The table of counts from which every metric is computed.

`table[group, label, prediction]` is the total weight of such rows, with 1 for positive and 0 for
negative. The tables of separate batches of rows add up to the table of all of them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._criteria.constraints import Stratum
from fairmargin._dask._cells import cells_of
from fairmargin._data.containers import check_same_index, is_dask, split_columns
from fairmargin._data.groups import Groups, encode_groups
from fairmargin._data.labels import encode_outcomes
from fairmargin._data.weights import as_float_column, validate_sample_weight

FloatArray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The arguments of a metric, checked and encoded.

    For Dask collections, an entry stands for many rows that are alike, and has their total weight.
    """

    is_positive: NDArray[np.bool_]
    is_selected: NDArray[np.bool_]
    weights: FloatArray
    groups: Groups
    #: Sorted; only one if the other occurs in neither the labels nor the predictions.
    classes: list[Any]
    scores: FloatArray | None
    #: Σw² / Σw over each entry's rows.
    typical_weights: FloatArray
    #: Whether all rows' weights are whole numbers, if that can't be told from `weights`.
    has_whole_weights: bool | None = None


def validate_outcomes(
    y_true: Any,
    y_pred: Any,
    sensitive_features: Any,
    sample_weight: Any,
    pos_label: Any,
    scores: Any = None,
) -> Outcomes:
    """Check and encode the arguments that all metrics share."""
    if sensitive_features is None:
        raise ValueError("sensitive_features is None, but a fairness metric needs the groups.")
    arguments = {
        "y_true": y_true,
        "y_pred": y_pred,
        "sensitive_features": sensitive_features,
        "sample_weight": sample_weight,
        "scores": scores,
    }
    if any(map(is_dask, arguments.values())):
        return _outcomes_of_cells(arguments, pos_label)
    check_same_index(**arguments)
    columns = split_columns(y_true, "y_true")
    n_rows = len(columns[0][1]) if columns else 0
    if n_rows == 0:
        raise ValueError("y_true is empty.")
    weights, present = validate_sample_weight(sample_weight, n_rows)
    is_positive, is_selected, classes = encode_outcomes(
        y_true, y_pred, n_rows, pos_label=pos_label, present=present
    )
    groups = encode_groups(sensitive_features, n_rows, present=present)
    if scores is not None:
        scores = as_float_column(scores, n_rows, "scores")
    return Outcomes(is_positive, is_selected, weights, groups, classes, scores, weights)


def _outcomes_of_cells(arguments: dict[str, Any], pos_label: Any) -> Outcomes:
    cells = cells_of(**arguments)
    y_true, y_pred, groups = map(cells.columns.get, ("y_true", "y_pred", "sensitive_features"))
    outcomes = validate_outcomes(y_true, y_pred, groups, cells.weights, pos_label, cells.scores)
    return replace(
        outcomes, typical_weights=cells.typical_weights, has_whole_weights=cells.has_whole_weights
    )


def count_table(
    groups: Groups,
    is_positive: NDArray[np.bool_],
    is_selected: NDArray[np.bool_],
    weights: FloatArray,
) -> FloatArray:
    """Sum the weights by group, label and prediction."""
    cells = 4 * groups.codes + 2 * is_positive + is_selected
    totals = np.bincount(cells, weights=weights, minlength=4 * len(groups.names))
    return np.asarray(totals, dtype=np.float64).reshape(-1, 2, 2)


def stratum_counts(table: FloatArray, stratum: Stratum) -> FloatArray:
    """Return `counts[group, prediction]` within a stratum."""
    counts: FloatArray = table[:, list(stratum.labels)].sum(axis=1)
    return counts


def share(part: FloatArray, whole: FloatArray) -> FloatArray:
    """Divide, with NaN where there is nothing to divide by."""
    shares: FloatArray = np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)
    return shares


def stratum_rates(table: FloatArray, stratum: Stratum) -> FloatArray:
    """Return the share of each group's rows in a stratum that are predicted positive."""
    counts = stratum_counts(table, stratum)
    return share(counts[:, 1], counts.sum(axis=1))


def spread(rates: FloatArray) -> float:
    """Return the largest minus the smallest defined rate, or NaN if there aren't two."""
    defined = rates[~np.isnan(rates)]
    return float(np.ptp(defined)) if len(defined) > 1 else np.nan
