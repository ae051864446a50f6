"""The table of counts from which every metric is computed.

`table[group, label, prediction]` is the total weight of such rows, with 1 for positive and 0 for
negative. The tables of separate batches of rows add up to the table of all of them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._constraints import Stratum
from fairmargin._containers import check_same_index, split_columns
from fairmargin._groups import Groups, encode_groups
from fairmargin._labels import encode_outcomes
from fairmargin._weights import validate_sample_weight

FloatArray = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The arguments of a metric, checked and encoded."""

    is_positive: NDArray[np.bool_]
    is_selected: NDArray[np.bool_]
    weights: FloatArray
    groups: Groups
    #: Sorted; only one if the other occurs in neither the labels nor the predictions.
    classes: list[Any]


def validate_outcomes(
    y_true: Any, y_pred: Any, sensitive_features: Any, sample_weight: Any, pos_label: Any
) -> Outcomes:
    """Check and encode the arguments that all metrics share."""
    if sensitive_features is None:
        raise ValueError("sensitive_features is None, but a fairness metric needs the groups.")
    check_same_index(
        y_true=y_true,
        y_pred=y_pred,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
    )
    columns = split_columns(y_true, "y_true")
    n_rows = len(columns[0][1]) if columns else 0
    if n_rows == 0:
        raise ValueError("y_true is empty.")
    weights, present = validate_sample_weight(sample_weight, n_rows)
    is_positive, is_selected, classes = encode_outcomes(
        y_true, y_pred, n_rows, pos_label=pos_label, present=present
    )
    groups = encode_groups(sensitive_features, n_rows, present=present)
    return Outcomes(is_positive, is_selected, weights, groups, classes)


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
