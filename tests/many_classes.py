"""A problem of several classes, and each class's gap by its definition."""

import numpy as np
import pytest

from problems import base
from reference.definitions import strata_of
from reference.outputs import mean_differences

quietly = pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")


def many(rows=1500, columns=5, classes=3, groups=2, seed=0):
    """The groups differ in their classes, and the second column hints at them."""
    X, _, group = base(rows, columns, groups, seed)
    rng = np.random.default_rng(seed + 1)
    weights = rng.standard_normal((columns, classes)) * 3 / np.sqrt(columns)
    weights[1 % columns] = np.linspace(-1.5, 1.5, classes)
    y = (X @ weights + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y, group


X, Y, GROUPS = many()


def gaps_by_class(y, predictions, groups, constraint):
    ones = np.ones(len(y))
    return np.array(
        [
            np.abs(
                mean_differences(strata_of(constraint, y == k), groups, ones) @ (predictions == k)
            ).max(initial=0)
            for k in np.unique(y)
        ]
    )
