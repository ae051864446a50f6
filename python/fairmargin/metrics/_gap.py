"""The gap between groups' rates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairmargin._criteria.constraints import Stratum, describe_groups, strata_of
from fairmargin._data.groups import Groups
from fairmargin._warnings import warn_caller
from fairmargin.metrics._counts import (
    FloatArray,
    count_table,
    spread,
    stratum_rates,
    validate_outcomes,
)


def fairness_gap(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sensitive_features: ArrayLike,
    constraint: str = "equal_opportunity",
    sample_weight: ArrayLike | None = None,
    pos_label: Any = None,
    intersect: bool = True,
) -> float:
    """Return the largest minus the smallest of the groups' rates.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True and predicted class labels, with two classes between them. All arguments with an
        entry for each row may be Dask collections.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
        Each row's group.
    constraint : str, default="equal_opportunity"
        The rate to compare: the true positive rate for "equal_opportunity", the false positive
        rate for "predictive_equality", the larger of those two gaps for "equalized_odds", and
        the selection rate for "demographic_parity".
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights. Rows of weight 0 count as absent.
    pos_label : label, default=None
        The positive class; by default the later of the two in sorted order.
    intersect : bool, default=True
        With several sensitive columns, whether to compare their intersections, or to take the
        largest of the gaps of each column on its own.

    Returns
    -------
    float
        From 0 to 1. A group with no rows to measure its rate on is left out, and a gap over
        fewer than two rates is NaN. Both come with a `FairnessWarning`.

    Examples
    --------
    >>> fairness_gap([1, 1, 1, 1, 0], [1, 1, 1, 0, 0], sensitive_features=list("aabbb"))
    0.5
    """
    strata = strata_of(constraint)
    outcomes = validate_outcomes(y_true, y_pred, sensitive_features, sample_weight, pos_label)
    gaps = []
    for groups in outcomes.groups.partitions(intersect):
        table = count_table(groups, outcomes.is_positive, outcomes.is_selected, outcomes.weights)
        for stratum in strata:
            rates = stratum_rates(table, stratum)
            warn_of_undefined_rates(rates, stratum, groups)
            gaps.append(spread(rates))
    # An unknown gap could be the largest, so NaN must win.
    return float(np.max(gaps))


def warn_of_undefined_rates(rates: FloatArray, stratum: Stratum, groups: Groups) -> None:
    """Say which groups a gap leaves out, and why it is NaN if it is."""
    undefined = np.flatnonzero(np.isnan(rates))
    has_gap = len(rates) - len(undefined) > 1
    if len(undefined):
        cause = f"There are no {stratum.rows_name} in {describe_groups(groups, undefined)}"
    elif not has_gap:
        cause = f"There is only one group ({describe_groups(groups, [0])})"
    else:
        return
    effect = "covers the other groups only" if has_gap else "is NaN: it needs two groups' rates"
    warn_caller(f"{cause}, so the gap in {stratum.rate_name} {effect}.")
