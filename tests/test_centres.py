"""The bare kernel models, which move along centres, and the refusal to export exact ones."""

import pickle
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.model_selection import RepeatedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

import fairmargin
from fairmargin import FairClassifierCV, FairLogisticRegression, FairSearchCV, FairSVC, FairSVR
from fairmargin._fit import fit
from problems import base, cases
from reference import constraint_spread, primal_objective, solve_kernel

pytestmark = pytest.mark.filterwarnings(
    "ignore:The fitted model is constant", "ignore:There are few"
)
KERNELS = [
    {"kernel": "rbf", "gamma": 0.1},
    {"kernel": "rbf", "gamma": 30.0},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.2, "degree": 3, "coef0": 1.0},
    {"kernel": "precomputed"},
]


@pytest.fixture(autouse=True)
def _no_search():
    with mock.patch.object(fit, "close_real_gap", lambda solver, solution, requirement: solution):
        yield


def kernel_values(A, B, kernel, **parameters):
    return pairwise_kernels(A, B, "linear" if kernel == "precomputed" else kernel, **parameters)


def vectors_of(model, X):
    vectors = X[model.support_] if model.kernel == "precomputed" else model.support_vectors_
    return vectors.toarray() if sparse.issparse(vectors) else vectors


def assert_true_to_the_reference(case, kernel, **parameters):
    case = replace(case, fairness=case.fairness | {"epsilon": 0.0})
    optimum = case.optimum(solve_kernel, kernel_values(case.X, case.X, **kernel)).objective
    bare = replace(case, fairness=case.fairness | {"epsilon": None})
    model = bare.fit(FairSVC(**kernel, **parameters))

    vectors, coefficients = vectors_of(model, case.X), model.dual_coef_[0]
    scores = kernel_values(case.X, vectors, **kernel) @ coefficients + model.intercept_
    squared_norm = coefficients @ kernel_values(vectors, vectors, **kernel) @ coefficients
    objective = primal_objective(
        scores, squared_norm, case.y, C=case.costs, sample_weight=case.sample_weight
    )
    assert case.spread(scores) <= 0.05 * model.tol
    assert model.objective_ == pytest.approx(objective, rel=0.1 * model.tol)
    assert model.objective_ - model.duality_gap_ <= optimum * (1 + 1e-7)
    assert model.status_ == (
        "optimal" if model.duality_gap_ <= model.tol * objective else "approximate"
    )
    features = case.X @ case.X.T if model.kernel == "precomputed" else case.X
    assert_allclose(model.decision_function(features), scores, atol=1e-5)


@given(cases(log_c=(-2, 1.5), sizes=(20, 160)), st.sampled_from(KERNELS))
@settings(max_examples=max(15, settings().max_examples // 2))
def test_the_duality_gap_covers_the_true_optimum(case, kernel):
    assert_true_to_the_reference(case, kernel)


@given(cases(log_c=(-2, 1), sizes=(257, 300), distinct=True))
@settings(max_examples=4)
def test_it_does_so_in_float32(instruction_set, case):
    assert_true_to_the_reference(case, KERNELS[0])


@given(cases(log_c=(-2, 1), sizes=(257, 300), distinct=True))
@settings(max_examples=4)
def test_it_does_so_on_either_device(device, case):
    assert_true_to_the_reference(case, KERNELS[0], device=device)


def test_on_rounded_rows_it_is_near_the_exact_model(instruction_set):
    X, y, groups = base(2100, 80)
    bare, exact = (
        FairSVC(gamma=0.01, epsilon=each, tol=tol).fit(X, y, sensitive_features=groups)
        for each, tol in ((None, 1e-3), (0.0, 1e-5))
    )
    assert bare.objective_ - bare.duality_gap_ <= exact.objective_ <= bare.objective_
    assert bare.duality_gap_ < 0.05 * exact.objective_
    assert constraint_spread(bare.decision_function(X), y, groups, "equal_opportunity") < 1e-4


def guessed_share(evidence, groups):
    attacker = DecisionTreeClassifier(min_samples_leaf=10, random_state=0)
    # One split's score varies by 0.005 with the coefficients' last digits.
    splits = RepeatedKFold(n_splits=3, n_repeats=10, random_state=0)
    return cross_val_score(attacker, evidence, groups, cv=splits).mean()


def shares_guessed(model, groups):
    """From the coefficients, and from their signs."""
    evidence = model.dual_coef_[:, : len(model.support_)].T
    return [guessed_share(each, groups[model.support_]) for each in (evidence, np.sign(evidence))]


@pytest.mark.parametrize(
    "kind", ["rbf", "linear", "poly", "precomputed", "narrow", "many classes", "regression"]
)
def test_the_coefficients_tell_no_more_of_the_groups_than_their_signs(kind):
    X, y, groups = base(2400, 8)
    model, exact = FairSVC(constraint="demographic_parity"), {"epsilon": 0.0}
    if kind == "regression":
        model, exact, y = FairSVR(), {"max_gap": 0.0}, X[:, 0] + 0.3 * groups + y
    elif kind == "many classes":
        y = y + (X[:, 2] > 0.5)
    elif kind == "narrow":
        model.set_params(gamma=3.0, C=0.1)
    else:
        model.set_params(kernel=kind)
    by_features = guessed_share(np.column_stack([X, y]), groups)
    X = rbf_kernel(X) if kind == "precomputed" else X
    with warnings.catch_warnings(action="ignore", category=fairmargin.FairnessWarning):
        by_values, by_signs = shares_guessed(model.fit(X, y, sensitive_features=groups), groups)
        assert model.constraint_residual_ < 1e-4
        # Without centres, a coefficient gives the mix of groups among 20 near rows.
        has_centres = model.dual_coef_.shape[1] > len(model.support_)
        assert by_values < (by_signs if has_centres else by_features) + 0.04
        model.set_params(**exact).fit(X, y, sensitive_features=groups)
    assert shares_guessed(model, groups)[0] > 0.85


@pytest.mark.parametrize("name", ["adult", "compas", "census", "tweets"])
def test_real_models_are_small_accurate_and_tell_nothing(tasks, name):
    loaders = {"census": lambda: tasks.census(30_000), "tweets": tasks.all_tweets}
    task = loaders.get(name, getattr(tasks, name))()
    bare, exact, free = (
        FairSVC(**each).fit(task.X, task.y, sensitive_features=task.groups)
        for each in ({}, {"epsilon": 0.0}, {"constraint": None})
    )
    assert len(bare.support_vectors_) <= 1.1 * len(free.support_) + 512
    assert len(bare.support_vectors_) - len(bare.support_) <= 512
    test = task.X_test[:20_000], task.y_test[:20_000]
    assert bare.score(*test) >= exact.score(*test) - 0.002
    by_values, by_signs = shares_guessed(bare, task.groups)
    assert by_values < by_signs + 0.02


def test_a_centre_averages_twenty_compared_rows_whatever_their_groups():
    """Each row has its own column, and these are dense, so a centre shows what it averages."""
    X, y, groups = base(300, 4)
    marks = 1e-3 * (np.eye(300) + np.random.default_rng(0).random((300, 300)))

    def centres_under(groups):
        model = FairSVC(gamma=0.2).fit(np.hstack([X, marks]), y, sensitive_features=groups)
        return model.support_vectors_[len(model.support_) :]

    centres = centres_under(groups)
    shares = np.linalg.solve(marks.T, centres[:, 4:].T).T
    assert len(centres) >= 4
    assert_allclose(shares @ X, centres[:, :4], atol=1e-6)
    for members in shares > 1e-6:
        assert members.sum() >= 20
        assert y[members].all()
    assert_allclose(centres_under(X[:, 1] > 0), centres, atol=1e-12)


def test_the_centres_of_wide_rows_do_not_name_their_members_groups():
    """In many dimensions a row is far nearer to its own centre than to any other. The groups are
    coin flips, so 20 rows' majority is right for 59% of them."""
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(2000, 384)), rng.integers(2, size=2000)
    model = FairSVC().fit(X, X[:, 0] + rng.normal(size=2000) > 0, sensitive_features=groups)
    rows, centres = np.split(model.support_vectors_, [len(model.support_)])
    of_rows, of_centres = np.split(model.dual_coef_[0], [len(model.support_)])
    guesses = of_centres[(rows @ centres.T).argmax(axis=1)] > 0
    assert 0.35 < np.mean((guesses == groups[model.support_])[of_rows > 0]) < 0.65


def test_a_sparse_centre_names_no_row_by_its_rare_entries():
    X, y, groups = base(600, 4)
    X = sparse.hstack([sparse.csr_array(X), 0.1 * sparse.eye_array(600)], format="csr")
    model = FairSVC(gamma=0.2).fit(X, y, sensitive_features=groups)
    centres = model.support_vectors_[len(model.support_) :]
    assert centres.shape[0] > 0
    assert centres[:, 4:].nnz == 0
    assert model.constraint_residual_ < 1e-4


def test_the_model_ignores_threads_layout_order_and_repeats():
    X, y, groups = base(900, 6, groups=3)
    counts = np.random.default_rng(0).integers(1, 3, size=len(y))

    def scores(rows=slice(None), layout=np.asarray, weights=counts, **parameters):
        model = FairSVC(gamma=0.2, **parameters)
        model.fit(layout(X[rows]), y[rows], weights[rows], sensitive_features=groups[rows])
        return model.decision_function(X)

    expected = scores(n_jobs=1)
    assert_array_equal(scores(n_jobs=3), expected)
    assert_allclose(scores(layout=sparse.csr_array), expected, atol=1e-9)
    expected = scores(tol=1e-7)
    assert_allclose(
        scores(np.random.default_rng(1).permutation(900), tol=1e-7), expected, atol=1e-4
    )
    repeated = np.repeat(np.arange(900), counts)
    assert_allclose(scores(repeated, weights=np.ones(900), tol=1e-7), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:The means are within")
@pytest.mark.parametrize(("C", "has_centres"), [(0.1, True), (10, False)])
def test_a_bare_regression_has_equal_means_near_the_optimum(C, has_centres):
    X, y, groups = base(800, 5)
    targets = 10 * (X[:, 0] + groups + y)
    bare, exact = (
        FairSVR(C=C, max_gap=each).fit(X, targets, sensitive_features=groups)
        for each in (None, 0.0)
    )
    predictions = rbf_kernel(X, bare.support_vectors_, bare.gamma_) @ bare.dual_coef_[0]
    assert_allclose(bare.predict(X), predictions + bare.intercept_, atol=1e-7)
    assert predictions[groups == 0].mean() == pytest.approx(
        predictions[groups == 1].mean(), abs=1e-3
    )
    assert (len(bare.support_vectors_) > len(bare.support_)) == has_centres
    assert bare.objective_ - bare.duality_gap_ <= exact.objective_ < bare.objective_
    assert bare.objective_ < 1.1 * exact.objective_


@pytest.mark.filterwarnings("ignore:The means are within")
def test_a_flexible_regression_keeps_its_skill_on_new_rows():
    """Along centres, whose part outside the rows' span nothing checks, its R² would be near 0."""
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(4000, 6)), rng.integers(2, size=4000)
    X[:, 0] += 0.5 * groups
    y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=4000)
    model = FairSVR(C=10).fit(X[:2000], y[:2000], sensitive_features=groups[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.25


@pytest.mark.filterwarnings("ignore:The means are within")
@pytest.mark.parametrize("columns", [2, 5])
def test_a_bare_regressions_gap_is_that_of_new_rows(columns):
    """With two columns it has centres, and with five it moves along the clusters."""
    gaps = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, groups = rng.normal(size=(5000, columns)), rng.integers(2, size=5000)
        X[:, 0] += groups
        y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=5000)
        model = FairSVR().fit(X[:800], y[:800], sensitive_features=groups[:800])
        new = model.predict(X[800:])
        gaps.append((model.gap_, new[groups[800:] == 1].mean() - new[groups[800:] == 0].mean()))
    said, true = np.mean(gaps, axis=0)
    assert true > 0.06
    # The gap comes from bending to single rows, of which a fold's model has only four fifths.
    assert true - 0.02 < said < true / 0.8 + 0.02


def test_the_gap_of_a_classifier_without_centres_is_that_of_new_rows():
    """The clusters' coefficients alone would give too small a gap, and the exact ones too large."""
    gaps = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        X, groups = rng.normal(size=(4000, 5)), rng.integers(2, size=4000)
        X[:, 0] += groups
        y, gram = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=4000) > 0.5, rbf_kernel(X, X[:1500])
        model = FairSVC(2, kernel="precomputed", constraint="demographic_parity")
        model.fit(gram[:1500], y[:1500], sensitive_features=groups[:1500])
        new = model.predict(gram[1500:])
        if model.measured_on_ == "leave-one-out":
            gaps.append((model.gap_, np.ptp([new[groups[1500:] == k].mean() for k in (0, 1)])))
    assert len(gaps) >= 12
    said, true = np.mean(gaps, axis=0)
    assert said == pytest.approx(true, abs=0.02)


@pytest.mark.parametrize("repeats", [1, 3])
def test_landmarks_that_are_most_of_the_distinct_rows_give_way_to_centres(repeats):
    X, y, groups = (np.repeat(each, repeats, axis=0) for each in base(400, 6))
    many, none = (
        FairSVC(n_components=each).fit(X, y, sensitive_features=groups) for each in (380, None)
    )
    assert_array_equal(many.dual_coef_, none.dual_coef_)


REVEALING = {
    "epsilon": FairSVC(epsilon=0.0),
    "linear": FairSVC(kernel="linear", epsilon=0.01),
    "every landmark": FairSVC(epsilon=0.0, n_components=1000),
    "most landmarks": FairSVC(epsilon=0.0, n_components=280),
    "regression": FairSVR(max_gap=0.0),
    "search": FairSearchCV(FairSVC(epsilon=0.0), {"C": [1.0]}, cv=2),
    "wrapper": FairClassifierCV(FairSVC(constraint=None), max_gap=0.05),
}
DISCREET = {
    "bare": FairSVC(),
    "regression": FairSVR(),
    "unconstrained": FairSVC(constraint=None, epsilon=0.0),
    "rules": FairSVC(max_gap=0.1, epsilon=0.0),
    "landmarks": FairSVC(epsilon=0.0, n_components=20),
    "wrapper": FairClassifierCV(
        FairSVC(constraint=None),
        max_gap=0.05,
        response_estimator=FairLogisticRegression(constraint=None),
    ),
}


def fitted(model):
    X, y, groups = base(300)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y, sensitive_features=groups), X


@pytest.mark.parametrize("name", REVEALING)
def test_save_refuses_a_model_that_reveals_groups(name, tmp_path):
    model, X = fitted(REVEALING[name])
    with pytest.raises(ValueError, match="reveal_groups=True"):
        fairmargin.save(pickle.loads(pickle.dumps(model)), tmp_path / "model")
    assert not list(tmp_path.iterdir())
    fairmargin.save(model, tmp_path / "model", reveal_groups=True)
    assert_array_equal((loaded := fairmargin.load(tmp_path / "model")).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="reveal_groups=True"):
        fairmargin.save(loaded, tmp_path / "again")


@pytest.mark.parametrize("name", DISCREET)
def test_save_takes_the_others(name, tmp_path):
    model, X = fitted(DISCREET[name])
    fairmargin.save(model, tmp_path / "model")
    assert_array_equal(fairmargin.load(tmp_path / "model").predict(X), model.predict(X))


def test_new_parameters_do_not_hide_what_was_fitted(tmp_path):
    model, _ = fitted(FairSVC(epsilon=0.0))
    with pytest.raises(ValueError, match="epsilon=None"):
        fairmargin.save(model.set_params(epsilon=None), tmp_path / "model")


@pytest.mark.parametrize("name", ["epsilon", "regression"])
def test_onnx_refuses_them_too(name):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    pytest.importorskip("fairmargin.onnx")
    model, X = fitted(REVEALING[name])
    with pytest.raises(ValueError, match="reveal_groups"):
        to_onnx(model, X[:1])
    assert to_onnx(model, X[:1], options={type(model): {"reveal_groups": True}}).graph.node
