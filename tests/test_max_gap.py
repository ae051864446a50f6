"""Bounds on the gap between rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import clone

from fairmargin import (
    FairLinearSVC,
    FairLogisticRegression,
    FairnessWarning,
    FairSVC,
    FBIClassifier,
)
from fairmargin.metrics import fairness_gap
from problems import CRITERIA, base, cases
from training_rows import on_training_rows

LINEAR = [
    FairLogisticRegression(),
    FairLinearSVC(),
    FairLinearSVC(loss="squared_hinge"),
    FBIClassifier(xi=0.3),
]


def gap_of(model, X, y, groups, **options):
    return fairness_gap(
        y, model.predict(X), sensitive_features=groups, constraint=model.constraint, **options
    )


@pytest.mark.filterwarnings("ignore:The fitted model is constant", "ignore:The unbalance ratios")
@pytest.mark.filterwarnings("ignore:There are few")
@on_training_rows()
def test_a_linear_model_always_meets_its_bound_and_is_no_constant():
    """Its rival is the best threshold on the unconstrained scores that keeps the bound."""
    gains = []

    @given(cases(), st.sampled_from(LINEAR), st.sampled_from([0.0, 0.02, 0.1, 0.3]))
    def check(case, estimator, max_gap):
        case.fairness["constraint"] = case.fairness["constraint"] or "equal_opportunity"
        options = {key: case.fairness[key] for key in ("constraint", "pos_label", "intersect")}
        options |= {"sensitive_features": case.groups, "sample_weight": case.sample_weight}
        model, free = (case.fit(clone(estimator).set_params(max_gap=gap)) for gap in (max_gap, 1.0))
        gap = fairness_gap(case.y, selected := model.predict(case.X), **options)
        assert gap <= max_gap + 1e-12
        assert model.gap_ == pytest.approx(gap, abs=1e-12)

        costs = case.costs * (1 if case.sample_weight is None else case.sample_weight)
        scores = free.decision_function(case.X).round(6)
        rivals = (scores > np.unique([-np.inf, *scores])[:, np.newaxis]) * 1
        errors = (rivals != case.y) @ costs
        best = next(
            errors[each]
            for each in np.argsort(errors)
            if fairness_gap(case.y, rivals[each], **options) <= max_gap + 1e-12
        )
        constant = min(errors[0], errors[-1])
        gains.append((constant - np.array([(selected != case.y) @ costs, best])) / costs.sum())

    check()
    # The search is local, so it may lose to the rival in a single case.
    own, rivals = np.sum(gains, axis=0)
    assert own > 0.9 * rivals > 0


@pytest.mark.parametrize("estimator", LINEAR, ids=repr)
@pytest.mark.parametrize("constraint", CRITERIA[:2] + CRITERIA[3:])
def test_the_cost_in_accuracy_is_near_that_of_the_best_thresholds(estimator, constraint):
    """With the group among the features, the best fair rule thresholds each group's score."""
    X, y, groups = base(4000)
    X = np.column_stack([X, groups])
    scores = FairLogisticRegression(constraint=None).fit(X, y).decision_function(X)
    stratum = {"equal_opportunity": y == 1, "predictive_equality": y == 0}.get(constraint, y >= 0)
    selected = scores > np.linspace(-4, 4, 400)[:, np.newaxis]
    rates = [selected[:, stratum & (groups == g)].mean(axis=1) for g in (0, 1)]
    correct = [(selected == y)[:, groups == g].sum(axis=1) for g in (0, 1)]
    best = np.add.outer(*correct)[np.abs(np.subtract.outer(*rates)) <= 0.02].max() / len(y)

    model = clone(estimator).set_params(constraint=constraint, max_gap=0.02)
    assert model.fit(X, y, sensitive_features=groups).score(X, y) >= best - 0.01


def test_a_loose_bound_gives_the_unconstrained_optimum():
    X, y, groups = base()
    for estimator in (FairLogisticRegression(), FairSVC()):
        free = clone(estimator).set_params(constraint=None).fit(X, y)
        bounded = clone(estimator).set_params(max_gap=0.9).fit(X, y, sensitive_features=groups)
        assert bounded.status_ == "optimal"
        np.testing.assert_allclose(bounded.decision_function(X), free.decision_function(X))


@pytest.mark.parametrize("constraint", CRITERIA)
def test_a_kernel_model_stays_near_a_tight_bound_among_three_groups(constraint):
    X, y, groups = base(23_000, groups=3)
    X = np.column_stack([X, np.eye(3)[groups]])
    train, test = slice(3000), slice(3000, None)
    model = FairSVC(constraint=constraint, max_gap=0.04)
    model.fit(X[train], y[train], sensitive_features=groups[train])
    assert model.status_ == "searched"
    assert model.gap_ <= 0.04
    # A group's rate on 500 rows has a standard error near 0.018.
    assert gap_of(model, X[test], y[test], groups[test]) <= 0.04 + 3 * 0.018
    assert model.score(X[test], y[test]) > 0.75


def test_a_kernel_that_memorises_is_measured_out_of_fold():
    X, y, groups = base(400)
    model = FairSVC(C=1e4, gamma=2.0, max_gap=0.9).fit(X, y, sensitive_features=groups)
    assert gap_of(model, X, y, groups) == 0
    assert model.gap_ > 0.02


def test_a_constant_model_is_announced():
    """The only feature is the group, so any model that uses it has a gap of 1. The groups are
    too large to be left out."""
    _, y, groups = base(1000)
    with pytest.warns(FairnessWarning, match="predicting one class"):
        FairLogisticRegression(max_gap=0.1).fit(groups[:, None], y, sensitive_features=groups)


@pytest.mark.filterwarnings("ignore:On the training rows", "ignore:The fitted model is constant")
def test_a_miss_is_announced():
    X, y, groups = base(300, groups=7)
    with pytest.warns(FairnessWarning, match="missed max_gap"):
        model = FairSVC(constraint="equalized_odds", max_gap=0).fit(X, y, sensitive_features=groups)
    assert model.gap_ > 0


@pytest.mark.parametrize(
    "parameters", [{"max_gap": -0.1}, {"max_gap": 2}, {"max_gap": 0.1, "constraint": None}]
)
def test_a_senseless_bound_is_refused(parameters):
    X, y, groups = base()
    with pytest.raises(ValueError, match="max_gap"):
        FairLinearSVC(**parameters).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize("name", ["adult", "adult_categorical", "compas"])
def test_public_data(tasks, name):
    task = getattr(tasks, name)()
    majority = max(task.y.mean(), 1 - task.y.mean())
    for estimator in LINEAR[:3]:
        for constraint in ("equal_opportunity", "demographic_parity"):
            model = clone(estimator).set_params(constraint=constraint, max_gap=0.01)
            model.fit(task.X, task.y, sensitive_features=task.groups)
            assert gap_of(model, task.X, task.y, task.groups) <= 0.01
            assert model.score(task.X, task.y) > majority + 0.04


@pytest.mark.filterwarnings("ignore:The fitted model is constant")
@pytest.mark.filterwarnings("ignore:There are few")
@on_training_rows()
def test_the_model_is_never_worse_than_a_constant():
    X, y, groups = base(4000, 8, groups=300)
    model = FairLogisticRegression(max_gap=0.1).fit(X, y, sensitive_features=groups)
    assert model.score(X, y) >= max(y.mean(), 1 - y.mean())


def test_resampled_rows_do_not_leak_into_their_own_fold():
    X, y, groups = base()
    rows = np.repeat(np.arange(len(y)), 3)
    model = FairSVC(C=100, gamma=5.0, max_gap=0.9)
    once = clone(model).set_params(C=300).fit(X, y, sensitive_features=groups)
    model.fit(X[rows], y[rows], sensitive_features=groups[rows])
    assert model.gap_ == pytest.approx(once.gap_)
    assert model.gap_ > 0.01
