"""The FERM paper's bound on how far equal mean scores are from equal true positive rates."""

import numpy as np

from fairmargin._base.arrays import FloatArray
from fairmargin._data.groups import Groups
from fairmargin._data.sample import Sample
from fairmargin._warnings import warn_caller


def delta_hat_of(scores: FloatArray, sample: Sample, partitions: tuple[Groups, ...]) -> float:
    """Return half the sum of |mean(sign f - f)| over the positives of the worst two groups."""
    scores = _validate_scores(scores, sample)
    weights = sample.weights / sample.weights.max() * sample.is_positive
    weighted_errors = weights * (np.where(scores > 0, 1.0, -1.0) - scores)
    bounds = []
    for groups in partitions:
        totals, errors = groups.totals(weights), groups.totals(weighted_errors)
        means = np.sort(np.abs(errors[totals > 0] / totals[totals > 0]))
        bounds.append(means[-2:].mean() if len(means) > 1 else np.nan)
    return float(np.max(bounds))


def _validate_scores(values: FloatArray, sample: Sample) -> FloatArray:
    present = sample.weights > 0
    if not np.isfinite(values[present]).all():
        raise ValueError("scores contains NaN or infinity.")
    # Either class may be the one with positive scores: Delta-hat is the same for both.
    agrees = ((values > 0) == sample.is_selected)[present]
    if agrees.any() and not agrees.all():
        warn_caller(
            "The signs of scores do not match y_pred, so Delta-hat does not describe these "
            "predictions. Pass the output of decision_function, not probabilities."
        )
    return np.where(present, values, 0.0)
