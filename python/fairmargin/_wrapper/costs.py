"""Reads what mistakes cost to a learner from its scores on new rows.

A learner to which a miss of one class costs c times a miss of the other is undecided where the
first's true odds are 1 / c. If its scores are log-odds, the classes' residuals also balance at
those costs. So class weights, resampling and priors all count, however deeply they are wrapped.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from fairmargin._base.arrays import FloatArray, Mask
from fairmargin._data.sample import Sample
from fairmargin._data.weights import resolve_class_weight
from fairmargin._delegate.structure import parts
from fairmargin._estimators.linear import FairLogisticRegression
from fairmargin._wrapper.libraries import settings_of

#: Equal costs stand unless the boundary is this many standard errors from theirs.
_SIGNIFICANT = 2.0
#: Regularising or overfitting moves a boundary too. So the logarithm of a cost must also exceed
#: this where the boundary and the residuals agree, or that where only one of them can be read.
_LEAST_BY_BOTH, _LEAST_BY_ONE = 0.1, 0.4
#: With fewer rows on a side, the boundary's place would be extrapolated.
_FEWEST_ON_A_SIDE = 10
#: In standard errors. The best of many thresholds is ahead by luck too.
_CLEARLY_CHEAPER = 3.0


def implied_costs(
    scores: FloatArray, sample: Sample, learner: Any, are_log_odds: bool, is_frozen: bool
) -> FloatArray:
    """Return each class's cost, of which the least is 1. `scores` are out of fold."""
    if sample.costs is not None:  # Then there is nothing to guess.
        return np.ones(len(sample.classes))
    # Without probabilities the decisions show a cost only roughly, and of many classes not at all.
    if not are_log_odds and (declared := _declared(learner, sample)) is not None:
        return np.asarray(declared / declared.min())
    # A frozen learner may or may not have been fitted with such weights, which are no cost.
    readings = [sample.weights, sample.is_present.astype(np.float64)][: 1 + is_frozen]
    log_costs = min(
        (_log_costs(scores, sample, each, are_log_odds) for each in readings), key=np.ptp
    )
    return np.asarray(np.exp(log_costs - log_costs.min()).round(2))


def cheaper_shift(scores: FloatArray, costs: FloatArray, labels: Any) -> float:
    """Return what to add to the scores if another threshold clearly costs less than 0 does."""
    values, places = np.unique(scores, return_inverse=True)
    losses = costs * (2.0 * labels - 1)
    # Of refusing the rows of the lowest k values: the added cost, and its variance.
    paid, variance = (np.append(0, np.bincount(places, losses**k).cumsum()) for k in (1, 2))
    own, best = np.searchsorted(values, 0, side="right"), int(paid.argmin())
    if paid[own] - paid[best] <= _CLEARLY_CHEAPER * np.sqrt(abs(variance[own] - variance[best])):
        return 0.0
    return -threshold_above(values, best)


def threshold_above(values: FloatArray, count: int) -> float:
    """Return one that lies above so many of the ascending, distinct values, and below the rest."""
    edges = np.concatenate([values[:1] - 1, values, values[-1:] + 1])
    return float(edges[count : count + 2].mean())


def _declared(learner: Any, sample: Sample) -> FloatArray | None:
    classes = sample.classes.tolist()
    for given in (settings_of(part).get("class_weight") for part in parts(learner)):
        if given == "balanced" or (isinstance(given, Mapping) and given.keys() <= set(classes)):
            return resolve_class_weight(given, classes, sample.labels, sample.weights)
    return None


def _log_costs(
    scores: FloatArray, sample: Sample, weights: FloatArray, are_log_odds: bool
) -> FloatArray:
    """Return the logarithm of each class's cost over that of the commonest class."""
    rows, ranks = sample.is_present, sample.class_ranks
    labels, weights = ranks[sample.labels[rows]], weights[rows] / weights.max()
    scores = scores[rows] if scores.ndim > 1 else np.outer(scores[rows], [0, 1])
    scores = scores[:, np.argsort(ranks)]
    by_residuals = _by_residuals(scores, labels, weights) if are_log_odds else np.zeros(len(ranks))
    if sample.has_many_classes:
        return np.where(np.abs(by_residuals) > _LEAST_BY_ONE, by_residuals, 0)[ranks]
    cost, margin = _by_boundary(scores[:, 1] - scores[:, 0], labels == 1, weights, are_log_odds)
    # A regularised learner neglects the rarer class by itself, while a resampler favours it.
    is_clear = cost > _LEAST_BY_ONE
    if are_log_odds:
        is_clear = by_residuals[1] * np.sign(cost) > _LEAST_BY_BOTH
    if abs(cost) <= margin or not is_clear:
        cost = 0.0
    elif are_log_odds and abs(by_residuals[1] - cost) < margin:
        cost = by_residuals[1]  # It is the less noisy.
    return np.asarray(cost * ranks)


def _by_residuals(scores: FloatArray, labels: Any, weights: FloatArray) -> FloatArray:
    """At a weighted log loss's optimum, each class gives away the probability that it gets."""
    count, chances = scores.shape[1], softmax(scores, axis=1)
    flows = np.array([np.bincount(labels, weights * each, count) for each in chances.T]) + 1e-9
    balance = flows - np.diag(flows.sum(axis=0))
    return np.append(0.0, np.log(np.linalg.solve(balance[1:, 1:], -balance[1:, 0])))


def _by_boundary(
    leads: FloatArray, is_rarer: Mask, weights: FloatArray, are_log_odds: bool
) -> tuple[float, float]:
    """Return minus the true log-odds where the lead is 0, and their margin of error."""
    if (fewest := min((leads > 0).sum(), (leads <= 0).sum())) < _FEWEST_ON_A_SIDE:
        return 0.0, np.inf
    if not are_log_odds:  # Only their order then means anything, so look near the boundary.
        leads = rankdata(leads) - (leads <= 0).sum() - 0.5
        weights = weights * (np.abs(leads) < fewest)
    if not all(weights[is_rarer == each].any() for each in (False, True)):
        return 0.0, np.inf
    weights = weights * (weights.sum() / (weights @ weights))  # They sum to the effective rows.
    column = (leads / (leads[weights > 0].std() or 1))[:, np.newaxis]
    curve = FairLogisticRegression(constraint=None).fit(column, is_rarer, weights)
    design = np.column_stack([np.ones(len(leads)), column])
    information = (design.T * (weights * curve.predict_proba(column).prod(axis=1))) @ design
    margin = _SIGNIFICANT * float(np.sqrt(np.linalg.pinv(information)[0, 0]))
    return -float(curve.intercept_[0]), margin if curve.coef_[0, 0] > 0 else np.inf
