"""A bound that was met out of fold holds on the population, on average over training sets.

One fit's rates are too noisy to tell a bound from twice that bound. The mean of several fits' rates
has a known standard error, and each test checks that this is small enough.
"""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from fairmargin import FairClassifierCV, FairSVC
from fairmargin.rules import MinRatio
from problems import CRITERIA
from reference.definitions import strata_of

BOUND, FITS, ROWS, NEW_ROWS = 0.12, 6, 1200, 12_000
MODELS = {
    "rbf": FairSVC(gamma=0.1),
    "landmarks": FairSVC(gamma=0.1, n_components=30),
    "linear_learner": FairClassifierCV(LogisticRegression()),
    "booster": FairClassifierCV(HistGradientBoostingClassifier(max_iter=12, max_leaf_nodes=8)),
}


def draw(rows, seed, classes):
    """Labels are noisy and go with the group, so that every unconstrained gap is wide."""
    rng = np.random.default_rng(seed)
    groups, X = rng.integers(2, size=rows), rng.normal(size=(rows, 3))
    X[:, 0] += 2 * groups - 1
    X[:, 2] += 4 * groups - 2
    signal = 0.7 * X[:, 0] + X[:, 1] + 1.3 * rng.normal(size=rows)
    return X, np.digitize(signal, [0] if classes == 2 else [-0.8, 0.8]), groups


def mean_rates(model, constraint, classes=2):
    """Return the groups' mean rates and their variances, each as compared rates x groups."""
    X, y, groups = draw(NEW_ROWS, FITS, classes)
    predictions = []
    for seed in range(FITS):
        rows, labels, codes = draw(ROWS, seed, classes)
        fitted = clone(model).set_params(constraint=constraint)
        assert fitted.fit(rows, labels, sensitive_features=codes).meets_rules_
        predictions.append(fitted.predict(X))
    predictions = np.array(predictions)
    # A constant would keep any bound.
    assert np.mean(predictions == y) > np.bincount(y).max() / len(y) + 0.1
    cells = [
        [(label, stratum & (groups == group)) for group in (0, 1)]
        for label in ([1] if classes == 2 else range(classes))
        for stratum in strata_of(constraint, y == label)
    ]
    rates = np.array([[np.mean(predictions[:, rows] == k) for k, rows in each] for each in cells])
    shares = np.array([[rows.mean() for _, rows in each] for each in cells])
    return rates, rates * (1 - rates) / shares * (1 / (FITS * ROWS) + 1 / NEW_ROWS)


def assert_within(excess, error, room):
    """`room` is the excess of a model that keeps only twice the bound."""
    assert np.all(excess <= 3 * error)
    assert np.all(room > 5 * error), "the test is too noisy to notice twice the bound"


@pytest.mark.parametrize(
    ("name", "constraint", "classes"),
    [("rbf", constraint, 2) for constraint in CRITERIA]
    + [(name, constraint, 2) for name in list(MODELS)[1:3] for constraint in CRITERIA[::3]]
    + [("booster", "demographic_parity", 2)]
    + [(name, "demographic_parity", 3) for name in list(MODELS)[:3]],
)
def test_a_gap(name, constraint, classes):
    model = clone(MODELS[name]).set_params(max_gap=BOUND)
    rates, variances = mean_rates(model, constraint, classes)
    assert_within(np.ptp(rates, axis=1) - BOUND, np.sqrt(variances.sum(axis=1)), BOUND)


@pytest.mark.parametrize("name", list(MODELS)[:3])
def test_a_ratio(name):
    ratio = 0.8
    model = clone(MODELS[name]).set_params(rules=[MinRatio("selection_rate", ratio)], pos_label=1)
    rates, variances = mean_rates(model, "demographic_parity")
    found = rates.min() / rates.max()
    assert_within(ratio - found, found * np.sqrt(np.sum(variances / rates**2)), 1 - ratio)
