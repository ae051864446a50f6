"""No useless or unfair model passes for a fair one, and the warning names the real cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

from estimators import CLASSIFIERS
from fairmargin import (
    FairLinearSVC,
    FairLogisticRegression,
    FairnessWarning,
    FairProjection,
    FairSVC,
    FBIClassifier,
)
from fairmargin.losses import unbalance_ratios
from fairmargin.metrics import fairness_gap
from problems import base
from training_rows import on_training_rows

MODELS = {
    "rbf": FairSVC(),
    "landmarks": FairSVC(n_components=50),
    "linear_kernel": FairSVC(kernel="linear"),
    "hinge": FairLinearSVC(),
    "logistic": FairLogisticRegression(),
}


def fit_noting(model, X, y, groups, weights=None):
    """Return the text of the fit's fairness warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y, weights, sensitive_features=groups)
    return "\n".join(str(each.message) for each in caught if each.category is FairnessWarning)


def rare_and_noisy(rows=1200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 10))
    return X, (X[:, 0] + 2 * rng.normal(size=rows) > 3).astype(int), rng.integers(2, size=rows)


@pytest.mark.parametrize("max_gap", [None, 0.05])
@pytest.mark.parametrize("rare_label", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_a_rare_class_is_blamed_where_the_free_model_is_near_constant_too(
    name, rare_label, max_gap
):
    X, is_rare, groups = rare_and_noisy()
    y = is_rare if rare_label else 1 - is_rare
    model = clone(MODELS[name]).set_params(max_gap=max_gap)
    text = fit_noting(model, X, y, groups)
    assert f"it predicts {1 - rare_label} for" in text
    assert f"balanced accuracy is {balanced_accuracy_score(y, model.predict(X)):.3f}" in text
    assert "not the cause" in text
    assert "raise max_gap" not in text.lower()
    # The remedy that it names removes that cause.
    assert "class_weight='balanced'" in text
    text = fit_noting(model.set_params(class_weight="balanced"), X, y, groups)
    assert "not the cause" not in text
    assert max_gap or not text


@pytest.mark.parametrize("max_gap", [None, 0.05])
@pytest.mark.parametrize("name", ["linear_kernel", "hinge", "logistic"])
def test_the_constraint_is_blamed_where_the_label_is_the_group(name, max_gap):
    rng = np.random.default_rng(0)
    groups = np.arange(400) % 2  # 200 rows each, which is not small
    y = groups ^ (rng.random(400) < 0.05)
    X = np.column_stack([groups, 0.01 * rng.normal(size=(400, 4))])
    model = clone(MODELS[name]).set_params(constraint="demographic_parity", max_gap=max_gap)
    text = fit_noting(model, X, y, groups)
    assert "few rows" not in text
    if "missed" not in text:
        assert "The constraint is the cause" in text
        assert "also tells the groups apart" in text


@on_training_rows()
def test_a_tiny_group_is_blamed_by_name():
    X, y, groups = base(2000)
    X, y = X[:, :1], (X[:, 0] > 1).astype(int)
    names = np.array(["a", "b", "tiny"])[groups]
    X[:2], y[:2], names[:2] = -5, 1, "tiny"  # Positives that look like the plainest negatives.
    text = fit_noting(FairLogisticRegression(max_gap=0.05), X, y, names)
    assert "The constraint is the cause" in text
    assert "few positive rows in group 'tiny': only 2. Merge" in text


def test_many_groups_are_blamed_for_taking_the_dimensions():
    X, y, groups = base(2000, groups=8)
    assert "take up to 7 of the model's 4 dim" in fit_noting(FairLinearSVC(), X, y, groups)


def test_near_constancy_is_weighted():
    """The rows that the model gets right weigh next to nothing."""
    X, y, groups = rare_and_noisy()
    easy = np.outer(np.repeat([9, -9], 600), np.eye(10)[0])
    X, y, groups = np.r_[X, easy], np.r_[y, easy[:, 0] > 0], np.r_[groups, groups]
    assert not fit_noting(FairLogisticRegression(epsilon=9), X, y, groups)
    weights = np.repeat([1, 1e-4], 1200)
    assert "constant" in fit_noting(FairLogisticRegression(epsilon=9), X, y, groups, weights)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_sound_fit_is_silent(name):
    assert not fit_noting(clone(CLASSIFIERS[name]), *base(600))


def test_a_good_model_of_a_rare_class_is_silent():
    X, _, groups = base(4000)
    assert not fit_noting(FairLogisticRegression(C=100, epsilon=9), X, X[:, 0] > 2.1, groups)


@pytest.mark.parametrize(("max_gap", "rows"), [(None, "on new rows"), (0.3, "held-out rows")])
def test_a_kernel_that_only_memorises_its_rows_is_announced(max_gap, rows):
    X, y, groups = base(300, 6)
    model = FairSVC(C=10, gamma=300.0, max_gap=max_gap)
    assert rows in fit_noting(model, X, y, groups)
    assert model.score(X, y) == 1
    assert np.ptp(model.predict(base(300, 6, seed=1)[0])) == 0


def test_a_kernel_model_whose_predictions_differ_from_its_gap_is_announced():
    """On its training rows it memorises the labels, which differ between the groups."""
    rng = np.random.default_rng(0)
    groups = np.arange(400) % 2
    X, y = rng.normal(size=(400, 5)), rng.random(400) < 0.2 + 0.6 * groups
    model = FairSVC(C=100, gamma=1.0, constraint="demographic_parity", max_gap=0.1)
    text = fit_noting(model, X, y, groups)
    gap = fairness_gap(y, model.predict(X), sensitive_features=groups, constraint=model.constraint)
    assert model.gap_ <= 0.1 < 0.4 < gap
    assert "predict is far from max_gap=0.1" in text
    assert f"the gap is {gap:.4g}" in text
    assert model.meets_rules_ is False
    (result,) = model.rule_results_.values()
    assert (result.holds, result.measured_on) == (False, "training rows")
    assert result.value == pytest.approx(gap)


@pytest.mark.parametrize("n_components", [None, 30])
def test_a_missed_bound_is_not_optimal(n_components):
    X, y, _ = base(300)
    model = FairSVC(constraint="equalized_odds", max_gap=0.05, n_components=n_components)
    text = fit_noting(model, X, y, np.arange(300) % 40)
    assert model.gap_ > 0.05
    assert model.status_ == "searched"
    assert "missed max_gap" in text


@pytest.mark.parametrize("model", [*MODELS.values(), FairProjection()], ids=repr)
@pytest.mark.parametrize("weight", [1, 1000])
def test_a_group_with_a_handful_of_compared_rows_is_named(model, weight):
    X, y, groups = base(600)
    columns = pd.DataFrame({"sex": groups, "region": "north"})
    columns.loc[np.r_[np.flatnonzero(y == 0)[:80], np.flatnonzero(y)[:4]], "region"] = "isles"
    weights, model = np.full(600, weight), clone(model).set_params(intersect=False)
    text = fit_noting(model, X, y, columns, weights)
    assert "few positive rows in group 'isles' of region: only 4." in text
    model.set_params(constraint="predictive_equality")
    assert "few" not in fit_noting(model, X, y, columns, weights)


def test_a_stray_row_that_would_dominate_the_loss_is_named():
    X, y, groups = base(600)
    names = np.array(["Female", "Male", "Mael"])[groups]
    names[0] = "Mael"
    assert "'Mael'" in fit_noting(FBIClassifier(), X, y, names)
    with pytest.warns(FairnessWarning, match="few rows of one label in group 'Mael'"):
        unbalance_ratios(y, names)


@pytest.mark.parametrize(("name", "gamma"), [("german", 0.3), ("adult", 2.0)])
def test_memorising_is_told_from_learning_on_real_data(tasks, name, gamma):
    task = getattr(tasks, name)()
    data = task.X[:1500], task.y[:1500], task.groups[:1500]
    assert "on new rows" in fit_noting(narrow := FairSVC(gamma=gamma), *data)
    assert balanced_accuracy_score(task.y_test, narrow.predict(task.X_test)) < 0.55
    assert "on new rows" not in fit_noting(FairSVC(C=1000), *data)


def test_a_lopsided_class_weight_is_not_blamed_on_the_constraint():
    text = fit_noting(FairLogisticRegression(class_weight={0: 500}), *base(1000))
    assert "not the cause" in text
    assert "milder class_weight" in text
