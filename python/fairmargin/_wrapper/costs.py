"""Reads what mistakes cost to a learner from where it draws its boundary.

A learner to which a miss of class k costs c times a miss of class r is undecided between them where
k's true odds are 1 / c. A logistic curve through its scores on new rows gives those odds. So class
weights, resampling and priors all count, however deeply they are wrapped.
"""

import numpy as np
from scipy.special import expit

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._data.sample import Sample
from fairmargin._estimators.linear import FairLogisticRegression

#: Equal costs stand unless the boundary is this many standard errors from theirs.
_SIGNIFICANT = 2.0
#: Regularising or overfitting moves a boundary too. So the logarithm of a cost must also exceed
#: this, by the mean probabilities, or else that, by the boundary alone.
_LEAST_BY_MEANS, _LEAST_BY_BOUNDARY = 0.1, 0.4
#: With fewer rows on a side, the boundary's place would be extrapolated.
_FEWEST_ON_A_SIDE = 10


def implied_costs(scores: FloatArray, sample: Sample, are_log_odds: bool) -> FloatArray:
    """Return each class's cost, of which the least is 1. `scores` are out of fold."""
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    commonest = int(sample.class_ranks.argmin())
    log_costs = np.zeros(len(sample.classes))
    for other in np.flatnonzero(sample.class_ranks).tolist():
        rows = sample.is_present & np.isin(sample.labels, [commonest, other])
        leads = scores[rows, other] - scores[rows, commonest]
        is_other = sample.labels[rows] == other
        log_costs[other] = _log_cost(leads, is_other, sample.weights[rows], are_log_odds)
    return np.asarray(np.exp(log_costs - log_costs.min()).round(2))


def _log_cost(leads: FloatArray, is_other: Mask, weights: FloatArray, are_log_odds: bool) -> float:
    if min((leads > 0).sum(), (leads <= 0).sum()) < _FEWEST_ON_A_SIDE:
        return 0.0
    weights = weights / weights.max()
    weights *= weights.sum() / (weights @ weights)  # They now sum to the effective number of rows.
    column = (leads / leads.std())[:, np.newaxis]
    curve = FairLogisticRegression(constraint=None).fit(column, is_other, weights)
    design = np.column_stack([np.ones(len(leads)), column])
    information = (design.T * (weights * curve.predict_proba(column).prod(axis=1))) @ design
    margin = _SIGNIFICANT * float(np.sqrt(np.linalg.pinv(information)[0, 0]))
    by_boundary = -float(curve.intercept_[0])
    if abs(by_boundary) < margin or curve.coef_[0, 0] <= 0:
        return 0.0
    if not are_log_odds:
        return by_boundary * (abs(by_boundary) > _LEAST_BY_BOUNDARY)
    # At the optimum of a weighted log loss, the two classes' weighted residuals cancel.
    residuals = np.bincount(is_other, weights * expit(np.where(is_other, -leads, leads)), 2)
    by_means = float(np.subtract(*np.log(residuals + np.finfo(float).tiny)))
    if by_means * np.sign(by_boundary) < _LEAST_BY_MEANS:
        return 0.0
    return by_means if abs(by_means - by_boundary) < margin else by_boundary  # It is less noisy.
