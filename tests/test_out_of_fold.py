"""What a fit says under default settings is true of rows that it has not seen."""

import warnings
from functools import cache
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from fairmargin import (
    FairClassifierCV,
    FairLinearSVC,
    FairLogisticRegression,
    FairnessWarning,
    FairRidge,
    FairSVC,
    FairSVR,
    FBIClassifier,
)
from fairmargin._solvers import kernel as kernel_solver
from fairmargin.datasets import make_fair_classification
from fairmargin.metrics import fairness_gap, fairness_report
from fairmargin.rules import EachGroup, MaxGap, MinRatio, Overall
from problems import base
from reference import primal_objective
from training_rows import on_training_rows

LIMIT, FITS, ROWS, COLUMNS = 0.03, 8, 700, 100
FPR = {"constraint": "predictive_equality"}


@cache
def wide(seed, rows=ROWS, classes=2):
    """Two columns say anything. Group 1 has few negatives, and looks like the positive class."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=rows)
    y = (rng.random(rows) < np.where(groups, 0.75, 0.35)).astype(int)
    X = rng.normal(size=(rows, COLUMNS))
    X[:, :2] += np.column_stack([2.0 * y, 2.5 * groups])
    return X, y + y * (X[:, 2] > 0) * (classes > 2), groups


def difference(model, X, y, groups):
    """Group 1's rate of mistakes on class 0, less group 0's."""
    X, groups = X[y == 0], groups[y == 0]
    mistakes = model.predict(X) != 0
    return mistakes[groups == 1].mean() - mistakes[groups == 0].mean()


def mean_gaps(model, prepare=lambda *data: (*data, {}), classes=2):
    """Return the mean of `gap_`, and that of the difference on new rows.

    With 90 negatives in group 1, the mean over the fits has a standard error of about 0.017.
    """
    new, said, found = wide(FITS, 8000, classes), [], []
    for seed in range(FITS):
        X, y, groups, options = prepare(*wide(seed, classes=classes))
        fitted = clone(model).fit(X, y, sensitive_features=groups, **options)
        assert fitted.meets_rules_ is not False
        assert fitted.score(*new[:2]) > np.bincount(new[1]).max() / len(new[1]) + 0.1
        said.append(fitted.gap_)
        found.append(difference(fitted, *new))
    return np.mean(said), np.mean(found)


def repeated(X, y, groups):
    return X.repeat(6, axis=0), y.repeat(6), groups.repeat(6), {}


def near_copies(X, y, groups):
    X, y, groups, _ = repeated(X, y, groups)
    X = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    return X, y, groups, {"groups": np.arange(len(y)) // 6}


@pytest.mark.parametrize(
    "model",
    [
        FairLogisticRegression(),
        FairLinearSVC(0.1),
        FairLinearSVC(100, loss="squared_hinge"),
        FBIClassifier(xi=0.3),
        FairSVC(0.1, kernel="linear"),
    ],
    ids=repr,
)
def test_a_rule_holds_on_new_rows_of_a_wide_table(model):
    said, found = mean_gaps(clone(model).set_params(max_gap=LIMIT, **FPR))
    assert said <= LIMIT
    assert abs(found) < LIMIT + 0.04


def test_a_search_on_the_training_rows_would_fail_that():
    with on_training_rows():
        assert mean_gaps(FairLogisticRegression(max_gap=LIMIT, **FPR))[1] > LIMIT + 0.04


def test_a_rule_holds_on_new_rows_of_many_classes():
    model = FairLogisticRegression(0.1, max_gap=LIMIT, pos_label=0)
    assert abs(mean_gaps(model, classes=3)[1]) < LIMIT + 0.04


@pytest.mark.parametrize("prepare", [repeated, near_copies])
def test_copies_and_the_rows_of_one_person_stay_in_one_fold(prepare):
    model = FairLogisticRegression(0.1, max_gap=LIMIT, **FPR)
    assert abs(mean_gaps(model, prepare)[1]) < LIMIT + 0.04


def test_copies_stay_in_one_fold_on_dask():
    da = pytest.importorskip("dask.array")

    def oversampled(X, y, groups):
        rows = np.r_[np.arange(ROWS), np.tile(np.flatnonzero(groups > y), 4)]
        return da.from_array(X[rows], (600, -1)), y[rows], groups[rows], {}

    model = FairLogisticRegression(0.1, max_gap=LIMIT, **FPR)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        assert abs(mean_gaps(model, oversampled)[1]) < LIMIT + 0.04


def test_copies_are_found_in_a_precomputed_kernel():
    X, y, groups, _ = repeated(*wide(0, 200))
    options = {"C": 10, "gamma": 0.01, "constraint": None, "tol": 1e-6}
    people = FairSVC(**options).fit(X, y, sensitive_features=groups, groups=np.arange(len(y)) // 6)
    model = FairSVC(kernel="precomputed", **options)
    model.fit(
        rbf_kernel(X[::6], gamma=0.01).repeat(6, 0).repeat(6, 1), y, sensitive_features=groups
    )
    assert model.gap_ == pytest.approx(people.gap_)
    assert people.gap_ > 0.03


def test_units_that_are_the_sensitive_groups_are_refused_under_rules():
    X, y, groups = base()
    with pytest.raises(ValueError, match="One value of groups holds most"):
        FairSVC(max_gap=0.1).fit(X, y, sensitive_features=groups, groups=groups)
    with pytest.warns(FairnessWarning, match="as if all rows stood alone"):
        gap = FairSVC().fit(X, y, sensitive_features=groups, groups=groups).gap_
    assert gap == FairSVC().fit(X, y, sensitive_features=groups).gap_


@pytest.mark.parametrize(
    "model",
    [
        FairSVC(10),
        FairSVC(10, kernel="poly", degree=2, coef0=1),
        FairSVC(10, n_components=300),
    ],
    ids=repr,
)
def test_the_gap_of_the_papers_model_is_that_of_new_rows(model):
    model = clone(model).set_params(epsilon=0.0, **FPR)
    said, found = mean_gaps(model)
    X, y, groups = wide(0)
    on_its_own_rows = difference(model.fit(X, y, sensitive_features=groups), X, y, groups)
    assert said == pytest.approx(found, abs=0.05)
    assert found - on_its_own_rows > 0.07, "the training rows would pass too"


@pytest.mark.parametrize(
    "model", [FairLogisticRegression(100), FairSVC(100, kernel="linear")], ids=repr
)
def test_a_linear_model_that_separates_its_rows_has_the_gap_of_new_ones(model):
    def fewer(*data):
        return *(each[:250] for each in data), {}

    model = clone(model).set_params(constraint=None, pos_label=0)
    said, found = mean_gaps(model, fewer)
    X, y, groups, _ = fewer(*wide(0))
    assert model.fit(X, y, sensitive_features=groups).score(X, y) == 1
    assert said == pytest.approx(found, abs=0.05)
    assert found > 0.1


def test_a_kernels_gap_is_measured_on_other_people():
    X, y, groups, people = near_copies(*wide(0, 300))
    model = FairSVC(10, constraint=None)
    together = clone(model).fit(X, y, sensitive_features=groups, **people)
    assert together.measured_on_ == "out of fold"
    # Left out alone, each row is still predicted by its near-copies.
    assert model.fit(X, y, sensitive_features=groups).gap_ < 0.02 < 0.05 < together.gap_


@pytest.mark.parametrize("options", [{"constraint": None}, {"epsilon": 0.0}], ids=repr)
def test_the_leave_one_out_estimate_is_near_leaving_each_row_out(options):
    X, y, groups = base(150, 8)
    model = FairSVC(3, gamma=0.3, constraint="demographic_parity").set_params(**options)
    fit = lambda rows: clone(model).fit(X[rows], y[rows], sensitive_features=groups[rows])  # noqa: E731
    with on_training_rows():
        left_out = [fit(np.arange(150) != k).predict(X[[k]])[0] for k in range(150)]
    constraint = model.constraint or "equal_opportunity"
    fitted = fit(slice(None))
    exact, own = (
        fairness_gap(y, each, sensitive_features=groups, constraint=constraint)
        for each in (left_out, fitted.predict(X))
    )
    assert fitted.measured_on_ == "leave-one-out"
    assert abs(fitted.gap_ - exact) < min(0.035, abs(own - exact))


@pytest.mark.parametrize("model", [FairRidge(), FairSVR(C=3, max_gap=0.0)], ids=repr)
@pytest.mark.filterwarnings("ignore:The means are within")
def test_a_regressions_gap_is_that_of_new_rows(model):
    def draw(seed, rows):
        X, _, groups = wide(seed, rows)
        return X, 2 * X[:, 0] + 1.5 * groups + np.random.default_rng(seed).normal(size=rows), groups

    (new, _, new_groups), said, found = draw(FITS, 8000), [], []
    for seed in range(6):
        X, y, groups = draw(seed, 250)
        predictions = model.fit(X, y, sensitive_features=groups).predict(new)
        said.append(model.gap_)
        found.append(predictions[new_groups == 1].mean() - predictions[new_groups == 0].mean())
    assert np.mean(said) == pytest.approx(np.mean(found), rel=0.3)
    assert np.mean(found) > 0.2, "on the training rows it is 0"


def test_a_regression_says_where_its_bound_fails_on_new_rows():
    """A column for each row equalises the means at no cost to the others' weights."""
    X, _, groups = base(2000)
    rows = sparse.hstack([X, 30 * sparse.eye_array(len(X)).tocsc()[:, groups == 1]], format="csr")
    with pytest.warns(FairnessWarning, match="on rows that the model has not seen"):
        FairRidge().fit(rows, 3 * X[:, 0] + 2 * X[:, 1], sensitive_features=groups)


@pytest.mark.parametrize("layout", ["dask", "sparse"])
@pytest.mark.parametrize("options", [{"epsilon": 0.0}, {"max_gap": LIMIT}], ids=repr)
def test_dask_and_sparse_rows_give_the_dense_model(layout, options):
    X, y, groups = wide(0)
    model = FairLogisticRegression(tol=1e-10, **FPR, **options)
    dense = clone(model).fit(X, y, sensitive_features=groups)
    if layout == "sparse":  # The empty columns are most, so the core drops them.
        rows = sparse.hstack([X, sparse.csr_array((ROWS, 100_000))], format="csr")
    else:
        rows = pytest.importorskip("dask.array").from_array(X, ((300, 1, 0, 399), -1))
    model.fit(rows, y, sensitive_features=groups)
    assert model.measured_on_ == dense.measured_on_ == "out of fold"
    assert model.gap_ == pytest.approx(dense.gap_)
    assert_allclose(model.coef_[:, :COLUMNS], dense.coef_, atol=1e-3)


def test_a_tall_table_is_searched_on_its_training_rows_unless_that_flatters():
    X, y, groups = base(20_000)
    model = FairLogisticRegression(max_gap=0.02)
    assert model.fit(np.c_[X, groups], y, sensitive_features=groups).measured_on_ == "training rows"
    # No column tells this group apart, other than by the noise of its few rows.
    X, y, _ = base(3000, 20)
    small = (np.arange(len(y)) < 600) & (X[:, 0] < 1) & (np.abs(X[:, 0]) > 0.3)
    assert model.fit(X, y, sensitive_features=small).measured_on_ == "out of fold"


def test_a_search_out_of_fold_reports_its_own_objective():
    X, y, groups = wide(0)
    model = FairLogisticRegression(max_gap=LIMIT, **FPR).fit(X, y, sensitive_features=groups)
    losses = np.logaddexp(0, (1 - 2 * y) * model.decision_function(X))
    assert model.objective_ == pytest.approx(np.square(model.coef_).sum() / 2 + losses.sum())
    free = FairLogisticRegression(constraint=None).fit(X, y).objective_
    assert model.objective_ - model.duality_gap_ == pytest.approx(free, rel=1e-5)


RULES = [
    MaxGap("true_positive_rate", 0.05),
    MinRatio("selection_rate", 0.8),
    EachGroup("false_positive_rate", at_most=0.3),
    Overall("selection_rate", at_least=0.4, at_most=0.6),
]


def test_each_rule_has_the_reports_value_and_interval():
    X, y, groups = base(20_000)
    X = np.c_[X, groups]
    model = FairLogisticRegression(rules=RULES, pos_label=1).fit(X, y, sensitive_features=groups)
    report = fairness_report(y, model.predict(X), sensitive_features=groups, rules=RULES)
    for rule, own in model.rule_results_.items():
        assert (own.holds, own.verdict, own.measured_on) == (True, "undecided", "training rows")
        assert (own.value, *own.interval) == pytest.approx(
            (report.rules[rule].value, *report.rules[rule].interval)
        )
    rate, (low, high) = model.predict(X).mean(), model.rule_results_[RULES[-1]].interval
    margin = 1.96 * np.sqrt(rate * (1 - rate) / len(y))
    assert (low, high) == pytest.approx((rate - margin, rate + margin), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "where"),
    [
        (FairSVC(), "out of fold"),
        (FairClassifierCV(LogisticRegression()), "out of fold"),
        (FairLogisticRegression(confidence=0.8), "held-out rows"),
    ],
    ids=repr,
)
def test_a_result_says_where_it_was_measured(model, where):
    X, y, groups = base(2000)
    model = clone(model).set_params(max_gap=0.15).fit(X, y, sensitive_features=groups)
    (result,) = model.rule_results_.values()
    assert model.measured_on_ == result.measured_on == where
    assert result.interval[0] <= result.value == model.gap_ < result.interval[1]


@pytest.mark.parametrize("model", [FairSVC(), FairLogisticRegression(), FairLinearSVC()], ids=repr)
def test_the_default_closes_a_gap_that_equal_means_leave(model):
    def draw(rows, seed):
        """Group 1's positives have the same mean as group 0's, and are far more spread out."""
        rng = np.random.default_rng(seed)
        y, groups = rng.integers(2, size=(2, rows))
        signal = 2 * y - 1 + rng.normal(size=rows) * np.where(groups & y, 2, 0.6)
        return np.column_stack([signal, groups + rng.normal(0, 0.1, rows)]), y, groups

    (X, y, groups), (new, labels, codes) = draw(3000, 0), draw(20_000, 1)
    bare, paper = (
        clone(model).set_params(epsilon=each).fit(X, y, sensitive_features=groups)
        for each in (None, 0.0)
    )
    gaps = [
        fairness_gap(labels, each.predict(new), sensitive_features=codes) for each in (bare, paper)
    ]
    assert gaps[0] < 0.08 < gaps[1]
    assert (bare.status_, bare.meets_rules_) == ("searched", None)


@pytest.mark.parametrize("model", [FairLinearSVC(), FairSVC(kernel="linear")], ids=repr)
def test_a_default_that_ends_unconstrained_does_not_claim_equal_means(model):
    """Group 1's clear positives are clearer still, which parts the means and not the rates."""
    rng = np.random.default_rng(0)
    y, noise = rng.integers(2, size=3000), rng.normal(size=3000)
    groups, y, noise = np.repeat([0, 1], 3000), np.tile(y, 2), np.tile(noise, 2)
    signal = 2 * y - 1 + noise + 4 * (groups & y & (noise > 1))
    X = np.column_stack([signal, groups + rng.normal(0, 0.01, len(y))])
    bare = clone(model).fit(X, y, sensitive_features=groups)
    free = clone(model).set_params(constraint=None).fit(X, y)
    np.testing.assert_array_equal(bare.predict(X), free.predict(X))
    assert bare.status_ == "searched"


def test_the_default_keeps_equal_means_where_the_gap_is_noise():
    """The groups are drawn by a coin, so each fit's gap is noise, of about 0.04."""
    kept = []
    for seed in range(10):
        X, y, _ = base(600, seed=seed)
        groups = np.random.default_rng(seed).integers(2, size=len(y))
        bare, paper = (
            FairLogisticRegression(epsilon=each).fit(X, y, sensitive_features=groups)
            for each in (None, 0.0)
        )
        kept.append(np.array_equal(bare.coef_, paper.coef_))
    assert sum(kept) >= 9


@pytest.mark.parametrize(
    "model",
    [FairLogisticRegression(), FairSVC(), FairClassifierCV(LogisticRegression())],
    ids=repr,
)
def test_a_tiny_group_is_named_and_ruins_nothing(model):
    X, y, groups = base(2000)
    names = np.array(["a", "b", "tiny"])[groups]
    X[:3], y[:3], names[:3] = -3, 1, "tiny"  # Positives that look like the plainest negatives.
    X[:3] += np.eye(3, 4)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = clone(model).set_params(max_gap=0.03).fit(X, y, sensitive_features=names)
    (result,) = model.rule_results_.values()
    assert model.meets_rules_ is result.holds is False
    assert any(
        "could not keep the rules for" in str(w.message) and "'tiny'" in str(w.message)
        for w in caught
    )
    new, labels, codes = base(20_000, seed=1)
    assert model.score(new, labels) > 0.78
    assert fairness_gap(labels, model.predict(new), sensitive_features=codes) < 0.07


def test_a_small_group_is_kept_where_that_is_cheap():
    X, y, groups = base(6000)
    groups[(np.arange(len(y)) < 200) & (X[:, 0] < 1)] = 2
    X = np.column_stack([X, np.eye(3)[groups]])
    assert 30 < np.sum(y[groups == 2]) < 100
    model = FairLogisticRegression(max_gap=0.05).fit(X, y, sensitive_features=groups)
    assert model.meets_rules_


@pytest.mark.parametrize(
    "model", [FBIClassifier(), FairLogisticRegression(constraint=None)], ids=repr
)
def test_an_unconstrained_fit_has_the_gap_of_equal_opportunity(model):
    X, y, groups = base(2000)
    predictions = model.fit(X, y, sensitive_features=groups).predict(X)
    assert model.gap_ == pytest.approx(fairness_gap(y, predictions, sensitive_features=groups))


def test_a_certificate_is_given_where_a_class_is_rare():
    """Even the unconstrained model predicts the rare class for few rows."""
    rng = np.random.default_rng(0)
    groups, X = rng.integers(2, size=30_000), rng.normal(size=(30_000, 3))
    X[:, 0] += groups
    X[:, 1] += 2 * groups
    y = (rng.random(len(X)) < 1 / (1 + np.exp(3.3 - 1.5 * X[:, 0]))).astype(int)
    model = FairLogisticRegression(constraint="demographic_parity", max_gap=0.03, confidence=0.95)
    selected = model.fit(X, y, sensitive_features=groups).predict(X)
    assert model.meets_rules_
    assert selected.mean() < 0.05
    assert_array_equal(
        selected[y == 1].mean() - selected[y == 0].mean() > [0.1, 0.2], [True, False]
    )


@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_large_default_fit_closes_its_gap_without_folds(is_flipped):
    X, y, groups = make_fair_classification(size=4, random_state=0)
    X_new, y_new, groups_new = make_fair_classification(size=30, random_state=1)
    labels, labels_new = y ^ is_flipped, y_new ^ is_flipped

    def fit(**constants):
        with mock.patch.multiple(kernel_solver, **constants):
            model = FairSVC(0.3, pos_label=int(not is_flipped))
            return model.fit(X, labels, sensitive_features=groups)

    model, by_folds = fit(_MOST_ADDED_ERRORS=1.0), fit(_MANY_ROWS=np.inf)
    assert model.status_ == by_folds.status_ == "searched"
    assert model.n_iter_ < by_folds.n_iter_
    # This rule is costly, so the fit itself goes on to the folds.
    assert np.array_equal(fit(_MANY_ROWS=0).dual_coef_, by_folds.dual_coef_)
    vectors, coefficients = model.support_vectors_, model.dual_coef_[0]
    assert len(vectors) > len(model.support_)  # It has centres.
    squared_norm = coefficients @ rbf_kernel(vectors, gamma=model.gamma_) @ coefficients
    objective = primal_objective(model.decision_function(X), squared_norm, labels, C=0.3)
    assert model.objective_ == pytest.approx(objective, rel=1e-4)
    selected = model.predict(X_new) ^ is_flipped
    # The smaller group has 800 positives to fit on, so a rate has a standard error of 0.015.
    assert fairness_gap(y_new, selected, sensitive_features=groups_new) < 0.05
    assert np.mean(selected == y_new) > by_folds.score(X_new, labels_new) - 0.02
