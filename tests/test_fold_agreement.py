"""Folds that disagree can keep a rule together, which the returned model does not keep."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from fairmargin import FairClassifierCV, FairLinearSVC, FairLogisticRegression
from fairmargin.rules import MinRatio, Overall

pytestmark = pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")

RULES = [MinRatio("selection_rate", 0.8), Overall("selection_rate", at_least=0.5, at_most=0.6)]


def no_trade(rows, columns, seed):
    """Only the first column says anything, and the groups differ in it by 0.7 deviations. Within
    the quota, a threshold on it has a ratio of at most 0.67 either way round."""
    rng = np.random.default_rng(seed)
    groups, X = rng.random(rows) < 0.35, rng.normal(size=(rows, columns))
    X[:, 0] -= 0.7 * groups
    return X, rng.logistic(size=rows) < 1.3 * X[:, 0] + 0.4, groups


def claims_and_ratios(model, rows, columns):
    X_new, _, groups_new = no_trade(20_000, columns, 99)
    for seed in range(6):
        X, y, groups = no_trade(rows, columns, seed)
        fitted = clone(model).fit(X, y, sensitive_features=groups)
        rates = np.bincount(groups_new, fitted.predict(X_new)) / np.bincount(groups_new)
        yield fitted.meets_rules_, rates.min() / rates.max()


@pytest.mark.parametrize(
    "model",
    [
        FairLogisticRegression(rules=RULES),
        FairLinearSVC(rules=RULES),
        FairLogisticRegression(C=0.05, l1_ratio=1, rules=RULES),
    ],
)
def test_no_linear_model_of_one_column_is_said_to_keep_the_rule(model):
    assert not any(claim for claim, _ in claims_and_ratios(model, 300, 1))


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (FairLogisticRegression(rules=RULES), 3),
        (FairLogisticRegression(rules=RULES), 10),
        (FairClassifierCV(LogisticRegression(), rules=RULES), 1),
    ],
)
def test_a_claim_is_within_sampling_noise_of_new_rows(model, columns):
    """The ratio's standard error is 0.035."""
    for claim, ratio in claims_and_ratios(model, 2000, columns):
        assert not claim or ratio > 0.8 - 3 * 0.035


def test_rows_on_dask_are_held_to_the_same():
    array = pytest.importorskip("dask.array")
    for seed in range(2):
        X, y, groups = (array.from_array(each, chunks=150) for each in no_trade(300, 1, seed))
        model = FairLogisticRegression(rules=RULES).fit(X, y, sensitive_features=groups)
        assert (model.measured_on_, model.meets_rules_) == ("out of fold", False)
