"""FairSVC against the primal reference, against SVC, and against itself."""

import warnings
from contextlib import contextmanager
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

from fairmargin import FairSVC, _core
from fairmargin._estimators.paths import fit_path
from problems import CRITERIA, LAYOUTS, base, cases
from reference import constraint_spread, primal_objective, solve_kernel

pytestmark = pytest.mark.filterwarnings(
    "ignore:The fitted model is constant", "ignore:There are few"
)

KERNELS = [
    {"kernel": "rbf", "gamma": 0.3},
    {"kernel": "rbf", "gamma": 0.01},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.2, "degree": 3, "coef0": 1.0},
    {"kernel": "poly", "gamma": 0.5, "degree": 2, "coef0": 0.0},
]


def gram_of(X, kernel, **parameters):
    return pairwise_kernels(X, metric="linear" if kernel == "precomputed" else kernel, **parameters)


def rebuild(model, gram):
    """The scores and squared norm that the fitted attributes stand for."""
    coefficients = model.dual_coef_[0]
    products = gram[:, model.support_] @ coefficients
    return products + model.intercept_, coefficients @ products[model.support_]


@contextmanager
def watched():
    """Yield a dict that gets the core's result, and each round's iterations and violation."""
    seen, original = {"rounds": []}, _core.fit_kernel_svm

    def fit(problem, options, execution):
        options = options._replace(progress=lambda *report: seen["rounds"].append(report))
        results = original(problem, options, execution)
        seen.update(results[0])
        return results

    with mock.patch.object(_core, "fit_kernel_svm", fit):
        yield seen


@given(cases(), st.data())
def test_matches_the_primal_reference(device, case, data):
    kernels = [*KERNELS, {"kernel": "precomputed"}]
    if device == "cuda":
        kernels = [kernel for kernel in kernels if kernel["kernel"] in ("rbf", "poly")]
    kernel = data.draw(st.sampled_from(kernels))
    gram = gram_of(case.X, **kernel)
    optimum = case.optimum(solve_kernel, gram).objective
    model = case.fit(FairSVC(tol=1e-8, device=device, **kernel))

    scores, squared_norm = rebuild(model, gram)
    objective = primal_objective(
        scores, squared_norm, case.y, C=case.costs, sample_weight=case.sample_weight
    )
    assert objective == pytest.approx(optimum, rel=1e-6)
    assert case.spread(scores) <= case.fairness["epsilon"] + 1e-6
    assert model.objective_ == pytest.approx(objective, rel=1e-8)
    assert model.duality_gap_ <= 1e-6 * optimum
    features = gram if kernel["kernel"] == "precomputed" else LAYOUTS[case.layout](case.X)
    np.testing.assert_allclose(model.decision_function(features), scores, atol=1e-7)


@settings(max_examples=max(15, settings().max_examples // 10))
@given(
    cases(log_c=(-2, 1.5), sizes=(257, 400), distinct=True),
    st.sampled_from([kernel for kernel in KERNELS if kernel["kernel"] != "linear"]),
    st.sampled_from([1e-3, 1e-4]),
)
def test_float32_fits_match_the_primal_reference(device, case, kernel, tol):
    with watched() as seen:
        model = case.fit(FairSVC(tol=tol, device=device, **kernel))
    assert model.status_ == "optimal"
    assume(not seen["used_float64"])  # Hypothesis fails the test if few fits stay in float32.
    gram = gram_of(case.X, **kernel)
    optimum = case.optimum(solve_kernel, gram).objective
    scores, squared_norm = rebuild(model, gram)
    objective = primal_objective(
        scores, squared_norm, case.y, C=case.costs, sample_weight=case.sample_weight
    )
    assert objective == pytest.approx(optimum, rel=tol)
    assert model.objective_ == pytest.approx(objective, rel=tol)
    assert model.objective_ - model.duality_gap_ <= optimum * (1 + 1e-7)
    assert case.spread(scores) <= case.fairness["epsilon"] + 0.05 * tol


@given(cases(), st.integers(1, 30))
def test_an_early_stop_is_feasible_and_its_gap_covers_the_optimum(device, case, max_iter):
    gram = rbf_kernel(case.X, gamma=0.3)
    optimum = case.optimum(solve_kernel, gram).objective
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = case.fit(FairSVC(gamma=0.3, max_iter=max_iter, device=device, epsilon=0.0))
    assert model.n_iter_[0] <= max_iter
    assert case.spread(rebuild(model, gram)[0]) <= case.fairness["epsilon"] + 1e-6
    assert model.objective_ - model.duality_gap_ <= optimum * (1 + 1e-7)
    assert model.objective_ >= optimum * (1 - 1e-7)


@pytest.mark.parametrize("kernel", [*KERNELS, {"gamma": "scale"}, {"gamma": "auto"}])
def test_without_a_constraint_it_is_svc(kernel):
    X, y, _ = base()
    parameters = {"C": 3.0, "class_weight": {0: 2.0}, "tol": 1e-8, **kernel}
    ours, theirs = FairSVC(constraint=None, **parameters).fit(X, y), SVC(**parameters).fit(X, y)
    # SVC keeps its kernel in float32.
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-4)
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize(
    ("columns", "density", "kernel", "cache_size"),
    [
        (7, 1.0, {"kernel": "rbf", "gamma": 0.2}, 200),
        (40, 0.1, {"kernel": "rbf", "gamma": 0.2}, 200),
        (200, 1.0, {"kernel": "rbf", "gamma": 0.005}, 0.8),
        (90, 1.0, {"kernel": "poly", "gamma": 0.01, "coef0": 1.0, "degree": 2}, 0.8),
    ],
)
@pytest.mark.parametrize("rows", [1501, 2301])
def test_larger_fits_are_optimal(instruction_set, rows, tol, columns, density, kernel, cache_size):
    """One tile can hold the smaller problem. The larger opens in blocks."""
    # The same share of the matrix, so that it saves more than rounding changes the solver's way.
    cache_size *= (rows / 1501) ** 2
    options = {"cache_size": cache_size, **kernel}
    seen = assert_optimal(rows, columns, density, kernel, tol=tol, cache_size=cache_size)
    assert uses_working_sets(rows, columns, density, **options)
    assert has_shrunk(seen, tol)
    if columns >= 90:  # Narrower rows are not worth caching.
        uncached = assert_optimal(rows, columns, density, kernel, tol=tol, cache_size=1e-6)
        assert seen["kernel_evaluations"] < uncached["kernel_evaluations"]


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize(("cache_size", "share_of_values"), [(200, 0.6), (7, 1.0)])
def test_wide_rows_keep_whole_columns(instruction_set, tol, cache_size, share_of_values):
    """The larger cache holds every column. The smaller is full early, and rows are set aside."""
    problem = 2301, 200, 1.0, {"kernel": "rbf", "gamma": 0.005}, tol
    whole, uncached = (assert_optimal(*problem, cache_size=each) for each in (cache_size, 1e-6))
    assert whole["kernel_evaluations"] < share_of_values * uncached["kernel_evaluations"]


def test_values_that_are_quick_to_make_are_not_kept_in_whole_columns(instruction_set):
    """Whole columns save two thirds of the values here, and the others next to none."""
    problem = 4101, 200, 1.0, {"kernel": "rbf", "gamma": 0.005}, 1e-3
    cached, uncached = (assert_optimal(*problem, cache_size=each) for each in (200, 1e-6))
    share = cached["kernel_evaluations"] / uncached["kernel_evaluations"]
    assert (share > 0.8) == (instruction_set == "avx512_vnni")


def test_the_constraint_reads_the_cached_columns():
    """Nearly every row is a support vector, so without them it would add half of the matrix."""
    X, y, groups = base(2301, 200)
    values = []
    for constraint, threads in ((None, 2), ("demographic_parity", 1), ("demographic_parity", 3)):
        with watched() as seen:
            model = FairSVC(gamma=0.005, constraint=constraint, epsilon=0.0, n_jobs=threads)
            model.fit(X, y, sensitive_features=groups)
        values.append((seen["kernel_evaluations"], seen["scores"]))
    assert values[1][0] < values[0][0] + 0.25 * len(y) ** 2
    np.testing.assert_array_equal(values[1][1], values[2][1])


def test_the_opening_makes_few_values_for_moves_that_are_undone():
    X, y, _ = base(8000, 6)
    with watched() as seen:
        model = FairSVC(30, gamma=0.02, constraint=None).fit(X, y)
    assert model.status_ == "optimal"
    # Any solver makes a value for each row and support vector.
    assert seen["kernel_evaluations"] < 2.5 * len(y) * len(model.support_)


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_kernel_does_not_crawl_along_the_constraint(device, seed):
    rng = np.random.default_rng(seed)
    X, groups = rng.standard_normal((2000, 7)), rng.integers(2, size=2000)
    X[:, 0] += groups
    y = X[:, 0] + rng.standard_normal(2000) > 0.5
    with warnings.catch_warnings(action="ignore"):
        model = FairSVC(100, gamma=3, max_iter=40_000, device=device, epsilon=0.0)
        model.fit(X, y, sensitive_features=groups)
    assert model.status_ == "optimal"
    scores, squared_norm = rebuild(model, rbf_kernel(X, gamma=3))
    assert constraint_spread(scores, y, groups, "equal_opportunity") <= 5e-5
    # It is solved in float32, whose rounding the duality gap must cover.
    objective = primal_objective(scores, squared_norm, y, C=100)
    assert abs(model.objective_ - objective) <= model.duality_gap_ <= model.tol * objective


def test_wide_rows_are_rounded_only_while_the_costs_allow(instruction_set):
    X, y, groups = base(2100, 80)
    gram, errors = rbf_kernel(X, gamma=0.01), []
    for C in (1.0, 30.0):
        with watched() as seen:
            model = FairSVC(C, gamma=0.01, epsilon=0.0).fit(X, y, sensitive_features=groups)
        assert model.status_ == "optimal"
        assert not seen["used_float64"]
        errors.append(np.abs(seen["scores"] - rebuild(model, gram)[0]).max())
    assert (errors[0] > 2e-5) == (instruction_set not in ("baseline", "avx512"))
    assert errors[0] < 5e-4
    assert errors[1] < 1e-4
    # A path that starts on rounded rows leaves them in time.
    *_, last = fit_path(
        FairSVC(gamma=0.01, epsilon=0.0), "C", [1.0, 30.0], X, y, sensitive_features=groups
    )
    assert last.duality_gap_ < 3 * model.duality_gap_
    assert last.objective_ == pytest.approx(model.objective_, rel=1e-3)


def test_rounded_rows_are_refined_without_the_compared_rows_values(instruction_set):
    """Half of the rows are on the margin, and nearly all are compared."""
    rng = np.random.default_rng(0)
    X, groups = rng.standard_normal((2300, 200)), rng.integers(2, size=2300)
    X[:, 0] += groups
    y = X[:, 0] + X[:, 1] + 0.3 * rng.standard_normal(2300) > -1
    with watched() as seen:
        model = FairSVC(10, gamma=0.0025, epsilon=0.0).fit(X, y, sensitive_features=groups)
    assert model.status_ == "optimal"
    scores, squared_norm = rebuild(model, rbf_kernel(X, gamma=0.0025))
    on_margin = (seen["alpha"] > 0) & (seen["alpha"] < 10)
    assert np.abs(seen["scores"] - scores)[on_margin].max() < 5e-5
    assert constraint_spread(scores, y, groups, "equal_opportunity") <= 5e-5
    objective = primal_objective(scores, squared_norm, y, C=10)
    assert abs(model.objective_ - objective) <= model.duality_gap_ <= model.tol * objective
    # The margin's values with all compared rows would add a quarter of the matrix.
    assert seen["kernel_evaluations"] < 1.15 * len(y) ** 2


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("tol", "columns", "density", "kernel"),
    [
        (1e-3, 40, 0.1, {"kernel": "rbf", "gamma": 0.2}),
        (1e-3, 20, 1.0, {"kernel": "poly", "gamma": 0.01, "coef0": 1.0, "degree": 2}),
        (1e-7, 7, 1.0, {"kernel": "rbf", "gamma": 0.2}),
    ],
)
def test_larger_fits_are_optimal_on_a_gpu(tol, columns, density, kernel):
    assert_optimal(2301, columns, density, kernel, tol=tol, device="cuda")
    assert uses_working_sets(2301, columns, density, device="cuda", **kernel)


def larger_problem(rows, columns, density):
    X, y, groups = base(rows, columns, groups=5)
    return X * (np.random.default_rng(1).random(X.shape) < density), y, groups


def uses_working_sets(rows, columns, density, **parameters):
    """Whether the first step sees only a small part of the kernel matrix."""
    X, y, _ = larger_problem(rows, columns, density)
    with watched() as seen, pytest.warns(ConvergenceWarning):
        FairSVC(constraint=None, max_iter=1, **parameters).fit(X, y)
    return seen["kernel_evaluations"] < rows**2 / 4


def has_shrunk(seen, tol):
    """Whether the solver met tol and measured again with no step, to check the rows set aside."""
    # It would also do so on moving to float64, or to a tenth of tol.
    assert seen["used_float64"] == (tol < 1e-4)
    assert seen["rounds"][-1][1] > 0.1 * tol
    return any(
        steps == later_steps and violation <= tol
        for (steps, violation), (later_steps, _) in pairwise(seen["rounds"])
    )


def assert_optimal(rows, columns, density, kernel, tol, **parameters):
    """Weak duality proves a fit optimal. Returns what `watched` saw of it."""
    X, y, groups = larger_problem(rows, columns, density)
    C, epsilon = 2.0, 0.05
    with watched() as seen:
        model = FairSVC(
            C, constraint="equalized_odds", epsilon=epsilon, tol=tol, **parameters, **kernel
        ).fit(X, y, sensitive_features=groups)
    scores, squared_norm = rebuild(model, gram_of(X, **kernel))
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-9)
    assert constraint_spread(scores, y, groups, "equalized_odds") <= epsilon + 0.05 * tol

    # Recover a dual point. Each cell's coefficients are y·alpha less a constant, and the cell's
    # rows furthest beyond the margin have alpha = 0.
    signs, beta = 2 * y - 1, np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    penalty = 0.0
    for cell in [(y == label) & (groups == group) for label in (0, 1) for group in range(5)]:
        offset = beta[cell][np.argmax((signs * scores)[cell])]
        beta[cell] -= offset
        penalty += 0.5 * epsilon * abs(offset) * cell.sum()
    alpha = signs * beta
    assert alpha.min() > -1e-9
    assert alpha.max() < C + 1e-9
    assert abs(beta.sum()) < 1e-8
    objective = primal_objective(scores, squared_norm, y, C=C)
    assert objective - (alpha.sum() - 0.5 * squared_norm - penalty) <= 0.5 * tol * objective
    return seen


@pytest.mark.parametrize("constraint", CRITERIA)
def test_invariances(constraint):
    X, y, groups = base(1300, 12, groups=3)
    X[X < 0.8] = 0

    def scores(rows=X, labels=y, names=groups, **parameters):
        model = FairSVC(constraint=constraint, epsilon=0.02, gamma=0.1, **parameters)
        return model.fit(rows, labels, sensitive_features=names).decision_function(X)

    expected = scores(n_jobs=1)
    for n_jobs in (2, 8):
        np.testing.assert_array_equal(scores(n_jobs=n_jobs), expected)
    np.testing.assert_array_equal(scores(names=np.array(["z", "a", "m"])[groups]), expected)
    np.testing.assert_array_equal(scores(rows=sparse.csr_array(X)), expected)
    order = np.random.default_rng(0).permutation(len(y))
    np.testing.assert_allclose(
        scores(X[order], y[order], groups[order], tol=1e-9), scores(tol=1e-9), atol=1e-6
    )


def test_the_gap_is_within_tol_on_separable_rows(device):
    """Here C multiplies a violation of tol into most of the objective."""
    X, y, groups = base(300, 6)
    X[:, 0] += 4 * (2 * y - 1)
    model = FairSVC(C=2000, device=device, epsilon=0.0).fit(X, y, sensitive_features=groups)
    optimum = solve_kernel(rbf_kernel(X, gamma=model.gamma_), y, groups, C=2000).objective
    assert model.objective_ == pytest.approx(optimum, rel=model.tol)
    assert model.duality_gap_ <= model.tol * model.objective_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_groups_that_differ_only_by_rounding_constrain_nothing(kernel, dtype):
    X, y, groups = base(1200, 6, groups=10)
    for group in range(10):
        X[groups == group] -= X[groups == group].mean(axis=0)
    X = X.astype(dtype)
    parameters = {"kernel": kernel, "degree": 1, "gamma": 1.0}
    model = FairSVC(constraint="demographic_parity", **parameters)
    model.fit(X, y, sensitive_features=groups)
    free = SVC(**parameters).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), free.decision_function(X), atol=0.05)


def test_wide_sparse_rows(device):
    X = sparse.random_array(
        (400, 300_000), density=1e-4, format="csr", random_state=np.random.default_rng(0)
    )
    X = sparse.hstack([X, sparse.csr_array(base(400)[0])], format="csr")
    _, y, groups = base(400)
    model = FairSVC(gamma=0.05, tol=1e-8, device=device, epsilon=0.0).fit(
        X, y, sensitive_features=groups
    )
    gram = rbf_kernel(X, gamma=0.05)
    twin = FairSVC(kernel="precomputed", tol=1e-8, epsilon=0.0).fit(
        gram, y, sensitive_features=groups
    )
    np.testing.assert_allclose(model.decision_function(X), twin.decision_function(gram), atol=1e-6)


def test_adult_meets_its_constraint_at_the_default_tolerance(tasks):
    adult = tasks.adult()
    model = FairSVC(gamma=0.1, epsilon=0.0).fit(adult.X, adult.y, sensitive_features=adult.groups)
    scores = model.decision_function(adult.X)
    assert constraint_spread(scores, adult.y, adult.groups, "equal_opportunity") <= 1e-4
    assert model.score(adult.X_test, adult.y_test) > 0.855


@pytest.mark.parametrize("kernel", [{"kernel": "precomputed"}, {"kernel": "poly", "coef0": -1.0}])
def test_an_indefinite_kernel_gets_no_certificate(kernel):
    X, y, _ = base()
    features = np.tanh(X @ X.T) if kernel["kernel"] == "precomputed" else X
    with pytest.warns(ConvergenceWarning, match="not positive semi-definite"):
        model = FairSVC(constraint=None, **kernel).fit(features, y)
    assert model.status_ == "indefinite_kernel"
    assert np.isnan(model.duality_gap_)
