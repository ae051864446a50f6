import numpy as np
import pytest
from scipy.linalg import null_space
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from reference import constraint_spread, primal, primal_objective, solve_kernel, solve_linear

LOSSES = ["hinge", "squared_hinge", "logistic"]
rng = np.random.default_rng(0)
GROUPS = rng.integers(2, size=50)
X = rng.normal(size=(50, 4)) + GROUPS[:, None]
Y = (X[:, 0] + rng.normal(size=50) > 0.5).astype(int)
WEIGHTS = rng.integers(1, 4, size=50)


@pytest.mark.parametrize("C", [1e-4, 1, 1e4])
def test_the_free_kernel_optimum_is_svcs(C):
    # SVC caches kernel values in float32.
    gram = rbf_kernel(X, gamma=0.5).astype(np.float32).astype(float)
    svc = SVC(C=C, kernel="precomputed", tol=1e-10).fit(gram, Y, WEIGHTS)
    beta = svc.dual_coef_[0]
    dual = np.abs(beta).sum() - beta @ gram[np.ix_(svc.support_, svc.support_)] @ beta / 2
    solution = solve_kernel(gram, Y, C=C, sample_weight=WEIGHTS)
    assert solution.objective == pytest.approx(dual, rel=1e-8)
    np.testing.assert_allclose(solution.scores, svc.decision_function(gram), atol=1e-4)


@pytest.mark.parametrize("C", [1e-4, 1, 1e4])
@pytest.mark.parametrize("scales", [1, [1e3, 1, 1, 1e-2]])
def test_the_free_logistic_optimum_is_scikit_learns(C, scales):
    features = X * scales
    model = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12).fit(features, Y, WEIGHTS)
    options = {"C": C, "sample_weight": WEIGHTS, "loss": "logistic"}
    solution = solve_linear(features, Y, **options)
    scores = model.decision_function(features)
    expected = primal_objective(scores, np.sum(model.coef_**2), Y, **options)
    assert solution.objective == pytest.approx(expected, rel=1e-8)
    np.testing.assert_allclose(features @ solution.coef + solution.intercept, scores, atol=1e-3)


def test_squared_hinge_on_two_points():
    # w^2 / 2 + 2 C (1 - w)^2 is least at w = 4C / (1 + 4C).
    solution = solve_linear([[4.0], [6.0]], [0, 1], loss="squared_hinge", C=1)
    assert [*solution.coef, solution.intercept, solution.objective] == pytest.approx([0.8, -4, 0.4])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1e-4, 1, 1e4])
def test_equal_means_are_a_projection_of_the_features(loss, C):
    first, second = ((1 - Y) * (1 - GROUPS), (1 - Y) * GROUPS)
    difference = WEIGHTS * (first / (WEIGHTS @ first) - second / (WEIGHTS @ second)) @ X
    options = {"loss": loss, "C": C * (1 + Y), "sample_weight": WEIGHTS}
    expected = solve_linear(X @ null_space([difference]), Y, **options).objective
    assert solve_linear(X, Y, GROUPS, pos_label=0, **options).objective == pytest.approx(
        expected, rel=2e-8
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("constraint", ["predictive_equality", "equalized_odds"])
def test_a_binding_epsilon_is_reached(loss, constraint):
    groups = GROUPS * (1 + np.arange(50) % 2)
    solution = solve_linear(X, Y, groups, loss=loss, constraint=constraint, epsilon=0.05)
    assert constraint_spread(solution.scores, Y, groups, constraint) == pytest.approx(0.05)


def test_identical_groups_constrain_nothing():
    gram, y = rbf_kernel(np.vstack([X, X])), np.tile(Y, 2)
    solution = solve_kernel(gram, y, np.repeat([0, 1], 50), constraint="equalized_odds")
    assert solution.objective == pytest.approx(solve_kernel(gram, y).objective, rel=2e-8)


def test_more_constraints_than_features_leave_a_constant():
    solution = solve_linear(X, Y, np.arange(50) % 8, constraint="demographic_parity")
    assert solution.objective == pytest.approx(2 * np.bincount(Y).min(), rel=1e-8)


def test_the_spread_of_given_scores():
    scores, y, groups = np.array([1.0, 4, 2, 0, 7]), [1, 1, 1, 0, 0], list("aabab")
    assert constraint_spread(scores, y, groups, sample_weight=[1, 3, 1, 1, 1]) == 1.25
    assert constraint_spread(scores, y, groups, "equalized_odds") == 7
    assert constraint_spread(scores, y, groups, None) == 0


def test_an_unconfirmed_optimum_raises(monkeypatch):
    monkeypatch.setattr(primal, "RELATIVE_ACCURACY", 0.0)
    with pytest.raises(RuntimeError, match="did not converge"):
        solve_linear(X, Y)
