"""Generated data on which an unconstrained classifier is unfair."""

import math
import numbers

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from fairmargin._base.arrays import FloatArray

__all__ = ["make_fair_classification"]

# Group, label, rows, mean and variance of each isotropic Gaussian.
_CLUSTERS = (
    (0, 1, 1000, (-1.0, -1.0), 0.8),
    (0, 0, 1000, (1.0, 1.0), 0.8),
    (1, 1, 200, (0.5, -0.5), 0.5),
    (1, 0, 1000, (0.5, 0.5), 0.5),
)


def make_fair_classification(
    *,
    size: float = 1.0,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
) -> tuple[FloatArray, NDArray[np.int64], NDArray[np.int64]]:
    """Draw the synthetic task of Donini et al. (NeurIPS 2018): four Gaussians in the plane.

    Group 1 has few positives, and they lie near the negatives, so an accurate classifier gives
    it a much lower true positive rate than group 0.

    Parameters
    ----------
    size : float, default=1.0
        Multiplies the paper's 3,200 rows. Each of the four Gaussians keeps at least one row.
    random_state : int, RandomState, Generator or None, default=None
        Pass an int for the same data on every call.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The features, with rows in random order. The group is not among them.
    y : ndarray of shape (n_samples,)
        Labels, 0 or 1.
    sensitive_features : ndarray of shape (n_samples,)
        Groups, 0 or 1.

    Examples
    --------
    >>> X, y, groups = make_fair_classification(size=0.1, random_state=0)
    >>> X.shape
    (320, 2)
    """
    if not isinstance(size, numbers.Real) or not 0 < size < math.inf:
        raise ValueError(f"size must be a positive, finite number; got {size!r}.")
    is_generator = isinstance(random_state, np.random.Generator)
    rng = random_state if is_generator else check_random_state(random_state)
    assert isinstance(rng, np.random.Generator | np.random.RandomState)
    groups, labels, counts, means, variances = map(np.array, zip(*_CLUSTERS, strict=True))
    counts = np.maximum(1, np.rint(size * counts)).astype(np.intp)
    cluster = rng.permutation(np.repeat(np.arange(len(_CLUSTERS)), counts))
    noise = rng.standard_normal((len(cluster), 2))
    X = means[cluster] + np.sqrt(variances)[cluster, np.newaxis] * noise
    return X, labels[cluster], groups[cluster]
