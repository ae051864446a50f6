"""`l1_ratio`, `monotonic_cst` and `FairLasso`: optima, exact zeros, and both under rules."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC

from fairmargin import FairLasso, FairLinearSVC, FairLogisticRegression, FairSearchCV
from fairmargin._estimators.paths import fit_path
from fairmargin._fit import fit
from fairmargin._solvers.linear import LinearSolver
from fairmargin.metrics import fairness_gap
from fairmargin.rules import MaxGap, Overall
from problems import LAYOUTS, base, cases
from reference import constraint_spread
from reference.lasso import solve_sparse, sparse_objective

pytestmark = pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")

LOSSES = ["logistic", "squared_hinge", "hinge"]
PARITY = "demographic_parity"


def classifier(loss, **parameters):
    if loss == "logistic":
        return FairLogisticRegression(**parameters)
    return FairLinearSVC(loss=loss, **parameters)


@st.composite
def sparse_cases(draw, **options):
    """A case with a duplicate column and a constant one, its l1_ratio, and its signs or None."""
    case = draw(cases(**options))
    if draw(st.booleans()):
        case = replace(case, X=np.column_stack([case.X, case.X[:, 0], np.full(len(case.y), 3.0)]))
    l1_ratio = draw(st.sampled_from([1.0, 1.0, 0.99, 0.5, 0.0]))
    signs = None
    if l1_ratio == 0 or draw(st.booleans()):
        rng = np.random.default_rng(draw(st.integers(0, 999)))
        signs = rng.choice(draw(st.sampled_from([[-1, 0, 1], [1], [-1, 1]])), case.X.shape[1])
    return case, l1_ratio, signs


def assert_optimal(model, objective, optimum, signs):
    assert model.status_ == "optimal"
    assert model.objective_ == pytest.approx(objective, rel=1e-8)
    assert model.objective_ - model.duality_gap_ <= optimum * (1 + 1e-7)
    assert objective == pytest.approx(optimum, rel=1.1 * model.tol)
    assert signs is None or (model.coef_ * signs >= 0).all()


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=100)
@given(sparse_cases(unscaled=True) | sparse_cases(most_columns=90), st.booleans())
def test_classifiers_reach_the_reference_optimum(loss, drawn, fit_intercept):
    case, l1_ratio, signs = drawn
    options = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    model = case.fit(classifier(loss, monotonic_cst=signs, **options))
    optimum, _ = case.optimum(solve_sparse, case.X, loss=loss, signs=signs, **options)
    scores = model.decision_function(case.X)
    costs = case.costs * (1 if case.sample_weight is None else case.sample_weight)
    objective = sparse_objective(model.coef_[0], scores, case.y, costs, loss, l1_ratio)
    assert_optimal(model, objective, optimum, signs)
    assert case.spread(scores) <= case.fairness["epsilon"] + 1e-7


@settings(max_examples=100)
@given(
    sparse_cases(unscaled=True, log_c=(-1, 3)) | sparse_cases(most_columns=90, log_c=(-1, 2)),
    st.sampled_from([1e-2, 1.0, 100.0]),
)
def test_the_lasso_reaches_the_reference_optimum(drawn, unit):
    case, l1_ratio, signs = drawn
    X, weights = case.X, np.ones(len(case.y)) if case.sample_weight is None else case.sample_weight
    y, alpha = unit * (case.y + np.sin(np.arange(len(X))) + 5), unit / case.C
    fairness = {"constraint": PARITY, "intersect": case.fairness["intersect"]}
    gap = unit * case.fairness["epsilon"]
    model = FairLasso(
        alpha, l1_ratio=l1_ratio, monotonic_cst=signs, max_gap=gap, tol=1e-6, **fairness
    )
    model.fit(LAYOUTS[case.layout](X), y, weights, sensitive_features=case.groups)
    C = 1 / (2 * alpha * weights.sum())
    fairness["sample_weight"] = weights
    try:
        options = {"loss": "squared", "l1_ratio": l1_ratio, "signs": signs, "epsilon": gap}
        optimum, _ = solve_sparse(X, y, case.groups, C=C, **options, **fairness)
    except RuntimeError:
        reject()
    scores = model.predict(X)
    objective = sparse_objective(model.coef_, scores, y, C * weights, "squared", l1_ratio)
    assert_optimal(model, alpha * objective, alpha * optimum, signs)
    assert constraint_spread(scores, case.y, case.groups, **fairness) <= gap + 1e-7 * unit


def words(rows, columns, groups=2, seed=0):
    """Sparse rows on which a few hundred columns matter, as in text."""
    rng = np.random.default_rng(seed)
    X = sparse.random_array((rows, columns), density=12 / columns, format="csr", rng=rng)
    group = (X @ rng.normal(size=(columns, groups))).argmax(axis=1)
    signal = X @ (rng.normal(size=columns) * (rng.random(columns) < 0.3))
    return X, (signal + 0.5 * group + 0.3 * rng.normal(size=rows) > 0.3).astype(int), group


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("n_groups", "epsilon", "l1_ratio"), [(2, 0.0, 1.0), (4, 0.1, 0.7)])
def test_a_large_support_in_sparse_rows_is_optimal_on_any_threads(
    loss, n_groups, epsilon, l1_ratio
):
    X, y, groups = words(400, 700, n_groups)
    signs = np.resize([0, 1, 0, -1], 700)
    options = {"C": 3.0, "l1_ratio": l1_ratio, "constraint": "equalized_odds", "epsilon": epsilon}
    model, alone = (
        classifier(loss, monotonic_cst=signs, n_jobs=jobs, **options).fit(
            X, y, sensitive_features=groups
        )
        for jobs in (3, 1)
    )
    assert_array_equal(model.coef_, alone.coef_)
    optimum, coef = solve_sparse(X.toarray(), y, groups, loss=loss, signs=signs, **options)
    scores = model.decision_function(X)
    objective = sparse_objective(model.coef_[0], scores, y, np.full(400, 3.0), loss, l1_ratio)
    assert_optimal(model, objective, optimum, signs)
    assert constraint_spread(scores, y, groups, "equalized_odds") <= epsilon + 1e-9
    assert 100 < np.count_nonzero(model.coef_) <= (np.abs(coef) > 1e-7).sum() + 3


@pytest.mark.parametrize("loss", ["squared", "squared_hinge", "logistic"])
def test_a_few_heavy_rows_do_not_hide_the_others_curvature(loss):
    X, y, groups = words(400, 700)
    weights = np.where(np.arange(400) < 4, 1e4, 1.0)
    if loss == "squared":
        model, unit = FairLasso(1 / (6 * weights.sum()), constraint=None), 6 * weights.sum()
    else:
        model, unit = classifier(loss, C=3.0, l1_ratio=1.0, constraint=None), 1.0
    model.fit(X, y, weights)
    optimum, _ = solve_sparse(
        X.toarray(), y, groups, loss=loss, C=3.0, l1_ratio=1.0, sample_weight=weights
    )
    assert model.status_ == "optimal"
    assert model.n_iter_[0] < 100
    assert unit * model.objective_ == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_wide_standardised_rows_are_optimal_in_any_layout(loss):
    """These are many enough to be read in place, where the layout allows."""
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(131, 2003)).astype(np.float32), rng.integers(2, size=131)
    X, y = X.astype(float), (X[:, :4].sum(axis=1) + groups > 0.5).astype(int)
    X.flags.writeable = False
    options = {"C": 0.1, "l1_ratio": 1.0, "constraint": "equal_opportunity", "epsilon": 0.0}
    models = [
        classifier(loss, **options).fit(layout(X), y, sensitive_features=groups)
        for layout in LAYOUTS.values()
    ]
    for model in models[1:]:
        assert_array_equal(model.coef_, models[0].coef_)
    optimum, _ = solve_sparse(X, y, groups, loss=loss, signs=None, **options)
    scores = models[0].decision_function(X)
    objective = sparse_objective(models[0].coef_[0], scores, y, np.full(131, 0.1), loss, 1.0)
    assert_optimal(models[0], objective, optimum, None)
    assert constraint_spread(scores, y, groups, "equal_opportunity") <= 1e-9


@pytest.mark.parametrize("layout", ["c", "csr"])
def test_without_a_constraint_the_models_are_scikit_learns(layout):
    X, y, _ = base(300, 80)
    target, X = X[:, :4].sum(axis=1) + y + 7, LAYOUTS[layout](X)
    exact = {"tol": 1e-12, "max_iter": 100_000}
    free = {"constraint": None, "tol": 1e-10}
    # The older spelling is that of the oldest scikit-learn that is allowed.
    net = {"penalty": "elasticnet"} if LogisticRegression().l1_ratio is None else {}
    pairs = [
        (FairLasso(0.1, **free), ElasticNet(0.1, l1_ratio=1, **exact), target),
        (FairLasso(0.2, l1_ratio=0.3, **free), ElasticNet(0.2, l1_ratio=0.3, **exact), target),
        (
            FairLasso(0.02, monotonic_cst=[1] * 80, **free),
            ElasticNet(0.02, l1_ratio=1, positive=True, **exact),
            target,
        ),
        (
            FairLinearSVC(0.05, loss="squared_hinge", l1_ratio=1, fit_intercept=False, **free),
            LinearSVC("l1", C=0.05, fit_intercept=False, tol=1e-9, max_iter=100_000),
            y,
        ),
        *(
            (
                FairLogisticRegression(0.1, l1_ratio=ratio, **free),
                LogisticRegression(C=0.1, l1_ratio=ratio, solver="saga", **net, **exact),
                y,
            )
            for ratio in (0.5, 1.0)
        ),
    ]
    for ours, theirs, outcome in pairs:
        # SAGA damps the intercept on sparse rows.
        theirs.fit(X.toarray() if sparse.issparse(X) else X, outcome)
        assert_allclose(ours.fit(X, outcome).coef_, theirs.coef_, atol=1e-5)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
        assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
        assert 0 < np.count_nonzero(ours.coef_) < 80


def test_signs_without_a_penalty_give_non_negative_least_squares():
    X, y, _ = base(100, 20)
    model = FairLasso(0, monotonic_cst=[1] * 20, constraint=None).fit(X, y)
    assert_allclose(model.coef_, LinearRegression(positive=True).fit(X, y).coef_, atol=1e-8)
    assert np.isnan(model.duality_gap_)


def test_signs_go_by_column_name_and_follow_empty_columns():
    X, y, groups = base(300, 3)
    frame, options = pd.DataFrame(X, columns=["income", "debt", "age"]), {"epsilon": 0.1}

    def coef(rows, signs):
        model = FairLogisticRegression(monotonic_cst=signs, **options)
        return model.fit(rows, y, sensitive_features=groups).coef_[0]

    expected = coef(X, [0, 0, -1])
    assert expected[2] == 0 < coef(X, None)[2]
    for signs in ({"age": -1}, pd.Series({"age": -1, "income": 0})):
        assert_array_equal(coef(frame, signs), expected)
    hashed = sparse.hstack([sparse.csr_array((300, 100_000)), X], format="csr")
    assert_allclose(coef(hashed, [1] * 100_000 + [0, 0, -1])[-3:], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio must be from 0 to 1"),
        ({"monotonic_cst": [1, 0]}, "each of the 4 columns"),
        ({"monotonic_cst": [1, 0, 2, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": [pd.NA, 0, 1, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": "increasing"}, "-1, 0 or 1"),
        ({"monotonic_cst": {"age": 1}}, r"\['age'\], which are not among"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    X, y, groups = base()
    with pytest.raises(ValueError, match=message):
        FairLogisticRegression(**parameters).fit(X, y, sensitive_features=groups)


@pytest.mark.parametrize("parameters", [{"l1_ratio": 1}, {"monotonic_cst": [1, 0, 0, 0]}])
def test_many_classes_and_dask_are_refused(parameters):
    X, y, groups = base()
    model = FairLogisticRegression(**parameters)
    with pytest.raises(ValueError, match="not supported for more than two classes"):
        model.fit(X, y + groups, sensitive_features=groups)
    X, y, groups = map(pytest.importorskip("dask.array").from_array, (X, y, groups))
    with pytest.raises(ValueError, match="not supported on Dask"):
        model.fit(X, y, sensitive_features=groups)


def proxy_task(rows, commoner, seed=0):
    """Column 1 marks the group and predicts the label, so that a rule turns its weight round."""
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(rows, 12)), rng.integers(2, size=rows)
    X[:, :2] += np.outer(groups, [0.6, 2.0])
    signal = X[:, :4] @ [1.2, 0.4, 1.0, 0.7] + rng.logistic(size=rows) * 0.5
    return X, (signal > 1.0 - 1.2 * commoner).astype(int), groups


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("commoner", [0, 1])
@pytest.mark.parametrize(("rows", "where"), [(600, "out of fold"), (60_000, "training rows")])
def test_the_search_keeps_the_zeros_and_the_signs(loss, commoner, rows, where):
    X, y, groups = proxy_task(rows, commoner)
    model = classifier(loss, C=25 / rows, l1_ratio=1.0)
    is_zero = model.set_params(constraint=None).fit(X, y).coef_[0] == 0
    assert is_zero.sum() >= 4
    model.set_params(constraint=PARITY, max_gap=0.08)
    assert model.fit(X, y, sensitive_features=groups).coef_[0, 1] < 0
    model.set_params(monotonic_cst=[0, 1, 1, 1] + [0] * 8).fit(X, y, sensitive_features=groups)
    assert (model.status_, model.measured_on_, model.meets_rules_) == ("searched", where, True)
    assert not model.coef_[0, is_zero].any()
    assert model.coef_[0, 1] == 0
    assert (model.coef_[0, 2:4] > 0).all()
    X, y, groups = proxy_task(50_000, commoner, seed=1)
    gap = fairness_gap(y, model.predict(X), sensitive_features=groups, constraint=PARITY)
    assert gap <= 0.08 + 2.5 / np.sqrt(rows)
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_dropping_turned_signs_leaks_nothing_into_the_folds(l1_ratio):
    """Folds that kept the whole model's columns would put this recall at 0.9 where it is 0.75."""

    def draw(rows, seed):
        rng = np.random.default_rng(seed)
        X, groups = rng.normal(size=(rows, 1000)), rng.integers(2, size=rows)
        X[:, 0] += groups
        return X, (X[:, 0] + X[:, 1] + rng.normal(size=rows) > 0.5).astype(int), groups

    rules = [Overall("true_positive_rate", at_least=0.9), MaxGap("true_positive_rate", 0.03)]
    model = FairLogisticRegression(l1_ratio=l1_ratio, monotonic_cst=[1] * 1000, rules=rules)
    (X_new, y_new, _), recalls = draw(3000, 99), []
    refit = LinearSolver._without
    with mock.patch.object(LinearSolver, "_without", autospec=True, side_effect=refit) as spy:
        for X, y, groups in map(draw, [400] * 4, range(4)):
            assert model.fit(X, y, sensitive_features=groups).meets_rules_
            recalls.append(model.predict(X_new[y_new == 1]).mean())
    assert spy.call_count >= 4
    assert np.mean(recalls) > 0.86  # Its standard error is about 0.015.


def shifted_groups(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    groups, X = rng.random(rows) < 0.3, rng.normal(size=(rows, columns))
    X[:, :3] += 0.8 * groups[:, np.newaxis]
    return X, 0.6 * X[:, :6].sum(axis=1) + rng.normal(size=rows), groups


@pytest.mark.parametrize(
    "model",
    [
        FairLogisticRegression(0.3, l1_ratio=1, epsilon=0, tol=1e-9),
        FairLinearSVC(0.1, loss="squared_hinge", l1_ratio=0.5, epsilon=0.1, tol=1e-9),
        FairLasso(0.06, tol=1e-9),
    ],
    ids=repr,
)
def test_leave_one_out_scores_are_those_of_refits(model):
    X, y, groups = shifted_groups(300, 40)
    is_regressor = isinstance(model, FairLasso)
    y = 5 * y + 3 if is_regressor else y > 0.4

    def scores(rows):
        model.fit(X[rows], y[rows], sensitive_features=groups[rows])
        return model.predict(X) if is_regressor else model.decision_function(X)

    with mock.patch.object(fit, "measure", wraps=fit.measure) as measure:
        own = scores(slice(None))[:30]
    assert model.measured_on_ == "leave-one-out"
    estimated = measure.call_args_list[0].args[0].scores[:30]
    refitted = np.array([scores(np.arange(300) != row)[row] for row in range(30)])
    assert np.abs(estimated - refitted).mean() < 0.1 * np.abs(own - refitted).mean()


def test_a_wide_sparse_models_gap_is_that_of_new_rows():
    gaps = []
    for seed in range(20):
        X, y, groups = shifted_groups(3400, 500, seed)
        model = FairLogisticRegression(0.1, l1_ratio=1, epsilon=0)
        model.fit(X[:400], y[:400] > 0.4, sensitive_features=groups[:400])
        assert model.measured_on_ == "leave-one-out"
        own, new = (
            fairness_gap(y[rows] > 0.4, model.predict(X[rows]), sensitive_features=groups[rows])
            for rows in (slice(400), slice(400, None))
        )
        gaps.append((model.gap_, own, new))
    said, own, new = np.mean(gaps, axis=0)
    assert own < new - 0.04
    assert said == pytest.approx(new, abs=0.02)


@pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")
@pytest.mark.parametrize("why", ["units", "hinge", "a tiny group", "a weight for single rows"])
def test_folds_measure_what_one_step_cannot(why):
    X, y, groups = shifted_groups(300, 40)
    model, units = FairLogisticRegression(0.3, l1_ratio=1, epsilon=0), None
    if why == "units":
        units = np.arange(300) // 2
    elif why == "hinge":
        model = FairLinearSVC(0.1, loss="hinge", l1_ratio=1, epsilon=0)
    elif why == "a tiny group":
        groups = np.isin(np.arange(300), np.flatnonzero(y > 0.4)[:3])
    else:
        X = np.hstack([X, 100 * np.eye(300, 10)])
    model.fit(X, y > 0.4, sensitive_features=groups, groups=units)
    assert model.measured_on_ == "out of fold"


@pytest.mark.filterwarnings("ignore:The means are within")
def test_one_outlier_with_its_own_column_does_not_hide_a_regressions_gap():
    X, y, groups = shifted_groups(6000, 60)
    groups[0], X[:, -1] = False, np.arange(6000) == 0
    y[0] += 1000
    model = FairLasso(0.02).fit(X[:1000], y[:1000], sensitive_features=groups[:1000])
    new = model.predict(X[1000:])
    gap = new[groups[1000:]].mean() - new[~groups[1000:]].mean()
    assert gap > 1
    assert model.gap_ == pytest.approx(gap, rel=0.25)


def test_a_path_along_c_gives_the_single_fits_in_fewer_steps():
    X, y, groups = words(600, 900)
    template, values = FairLogisticRegression(l1_ratio=1.0, epsilon=0.0), np.geomspace(0.05, 5, 20)
    path = list(fit_path(template, "C", values, X, y, None, groups))
    single = [
        FairLogisticRegression(C, l1_ratio=1.0, epsilon=0.0).fit(X, y, sensitive_features=groups)
        for C in values
    ]
    assert_allclose([m.objective_ for m in path], [m.objective_ for m in single], rtol=1e-6)
    assert sum(m.n_iter_ for m in path) < sum(m.n_iter_ for m in single)
    search = FairSearchCV(template, {"C": values[10:]}, cv=3).fit(X, y, sensitive_features=groups)
    assert (search.best_estimator_.coef_ == 0).any()
