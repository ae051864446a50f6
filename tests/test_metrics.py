import fairlearn.metrics
import numpy as np
import pandas as pd
import pytest

from fairmargin import FairnessWarning
from fairmargin.metrics import fairness_gap

FAIRLEARN_GAPS = {
    "equal_opportunity": fairlearn.metrics.true_positive_rate_difference,
    "predictive_equality": fairlearn.metrics.false_positive_rate_difference,
    "equalized_odds": fairlearn.metrics.equalized_odds_difference,
    "demographic_parity": fairlearn.metrics.demographic_parity_difference,
}
# True positive rates are 1 and 0; false positive rates are 1/2 and 0.
Y_TRUE = np.array([1, 0, 0, 1, 0, 0])
Y_PRED = np.array([1, 1, 0, 0, 0, 0])
GROUPS = list("aaabbb")


@pytest.mark.parametrize("constraint", FAIRLEARN_GAPS)
@pytest.mark.parametrize("n_columns", [1, 2])
def test_gaps_equal_fairlearns(constraint, n_columns):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(2, size=(2, 300))
    options = {
        "sensitive_features": rng.integers(3, size=(300, n_columns)),
        "sample_weight": rng.random(300),
    }
    expected = FAIRLEARN_GAPS[constraint](y_true, y_pred, **options)
    assert fairness_gap(y_true, y_pred, constraint=constraint, **options) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (0, 2), (1, 2), (False, True), ("n", "y")])
def test_labels_in_any_coding(classes):
    y_true, y_pred = np.array(classes)[Y_TRUE], np.array(classes)[Y_PRED]
    assert fairness_gap(y_true, y_pred, sensitive_features=GROUPS) == 1
    assert fairness_gap(y_true, y_pred, sensitive_features=GROUPS, pos_label=classes[0]) == 0.5


def test_boolean_and_constant_predictions():
    assert fairness_gap(Y_TRUE, Y_PRED > 0, sensitive_features=GROUPS) == 1
    assert fairness_gap(Y_TRUE, np.ones(6), sensitive_features=GROUPS) == 0


def test_integer_weights_repeat_rows():
    rng = np.random.default_rng(1)
    y_true, y_pred, groups = rng.integers(2, size=(3, 60))
    weights = rng.integers(4, size=60)
    y_true[weights == 0] = groups[weights == 0] = 9
    assert fairness_gap(
        y_true, y_pred, sensitive_features=groups, sample_weight=weights
    ) == fairness_gap(
        y_true.repeat(weights), y_pred.repeat(weights), sensitive_features=groups.repeat(weights)
    )


def test_columns_can_be_fair_alone_and_unfair_together():
    options = {"sensitive_features": [(0, 0), (0, 1), (1, 0), (1, 1)]}
    assert fairness_gap([1] * 4, [1, 0, 0, 1], **options) == 1
    assert fairness_gap([1] * 4, [1, 0, 0, 1], intersect=False, **options) == 0
    assert fairness_gap([1] * 4, [1, 0, 1, 0], intersect=False, **options) == 1


def test_a_group_without_positives_is_named_and_left_out():
    with pytest.warns(FairnessWarning, match="no positive rows in group 'c'"):
        assert fairness_gap([1, 1, 0], [1, 1, 0], sensitive_features=list("abc")) == 0


@pytest.mark.parametrize("constraint", ["equal_opportunity", "equalized_odds"])
@pytest.mark.parametrize("groups", ["aaa", "aab"])
def test_a_gap_over_one_rate_is_nan(constraint, groups):
    y = [1, 0, 0]
    with pytest.warns(FairnessWarning, match="is NaN"):
        assert np.isnan(fairness_gap(y, y, sensitive_features=list(groups), constraint=constraint))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": Y_PRED * 0.9}, "y_pred is continuous"),
        ({"y_pred": Y_PRED * np.nan}, "y_pred contains missing"),
        ({"y_pred": 2 * Y_PRED - 1}, "together 3 classes"),
        ({"y_pred": Y_PRED.astype(str)}, "mixed types"),
        ({"y_pred": np.ones((6, 2))}, "1d array"),
        ({"y_pred": Y_PRED[:5]}, "y_pred has 5 rows"),
        ({"y_true": 2 + np.arange(6) % 3}, "together 5 classes"),
        ({"y_true": [0] * 6, "y_pred": [0] * 6}, "only one class"),
        ({"y_true": [], "y_pred": []}, "empty"),
        ({"y_true": pd.Series(Y_TRUE), "sensitive_features": pd.Series(GROUPS)[::-1]}, "indexes"),
        ({"sensitive_features": None}, "needs the groups"),
        ({"sample_weight": [1, 1, 1, 1, 1, -1]}, "negative"),
        ({"pos_label": 2}, "not one of the classes"),
        ({"constraint": None}, "Unknown constraint"),
        ({"intersect": "no"}, "True or False"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    defaults = {"y_true": Y_TRUE, "y_pred": Y_PRED, "sensitive_features": GROUPS}
    with pytest.raises(ValueError, match=message):
        fairness_gap(**(defaults | arguments))
