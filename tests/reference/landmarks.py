"""Features whose linear models are the kernel models that some landmarks span.

Where landmarks are nearly dependent, float64 leaves only noise in the last directions of their
span. So this works with 50 digits, and rounds once.
"""

import mpmath
import numpy as np

#: Part of the problem as documented, relative to the kernel's diagonal.
RIDGE = 1e-11


def landmark_features(landmarks, X, kernel, gamma, degree=None, coef0=None):
    """Solve L f = k for each row's kernel values k, where L L' is the landmarks' with the ridge."""

    def value(a, b):
        if kernel == "rbf":
            return mpmath.exp(-gamma * sum((a - b) ** 2))
        return (gamma * (a @ b) + coef0) ** degree

    with mpmath.workdps(50):
        landmarks, X = (np.frompyfunc(mpmath.mpf, 1, 1)(rows) for rows in (landmarks, X))
        gram = mpmath.matrix([[value(a, b) for b in landmarks] for a in landmarks])
        for k in range(len(landmarks)):
            gram[k, k] += RIDGE * gram[k, k]
        values = mpmath.matrix([[value(a, row) for row in X] for a in landmarks])
        return np.array((mpmath.cholesky(gram) ** -1 * values).T.tolist(), dtype=float)
