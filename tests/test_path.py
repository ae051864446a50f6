"""A path of fits must reach the optima that separate fits do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from fairmargin import FairSVC
from fairmargin._estimators.paths import fit_path
from problems import base
from reference import solve_kernel

pytestmark = pytest.mark.filterwarnings("ignore:There are few")

GRID = np.logspace(-4, 4, 9)


@pytest.mark.parametrize("epsilon", [0.0, 0.1])
@pytest.mark.parametrize("values", [GRID, GRID[::-1], [1e-4, 1e4, 1.0, 1.0]])
def test_c_path_reaches_the_reference_optima(epsilon, values):
    X, y, groups = base(50, groups=3)
    weights = np.random.default_rng(0).choice([0, 1, 2.5], len(y))
    options = {"constraint": "equalized_odds", "epsilon": epsilon}
    path = fit_path(FairSVC(gamma=0.5, tol=1e-7, **options), "C", values, X, y, weights, groups)
    for C, model in zip(values, path, strict=True):
        gram = rbf_kernel(X, gamma=0.5)
        optimum = solve_kernel(gram, y, groups, C=C, sample_weight=weights, **options)
        assert model.get_params()["C"] == C
        assert model.objective_ == pytest.approx(optimum.objective, rel=1e-5)


@pytest.mark.parametrize("gamma", [0.01, 1.0])
@pytest.mark.parametrize(
    ("parameter", "values"), [("C", np.logspace(-2, 4, 13)), ("epsilon", [0, 0.01, 0.1, 0.3, 5])]
)
def test_paths_that_start_in_float32_match_precise_fits(gamma, parameter, values):
    X, y, groups = base(400)
    estimator = FairSVC(gamma=gamma, class_weight="balanced")
    for model in fit_path(estimator, parameter, values, X, y, None, groups):
        cold = clone(model).set_params(tol=1e-7).fit(X, y, sensitive_features=groups)
        assert model.objective_ - model.duality_gap_ <= cold.objective_ * (1 + 1e-4)
        assert_allclose(model.decision_function(X), cold.decision_function(X), atol=0.05)


@pytest.mark.parametrize("values", [[1, 0], [1, np.nan], [1, 1e308]])
def test_bad_values_are_refused(values):
    X, y, groups = base()
    with pytest.raises(ValueError, match="C "):
        list(fit_path(FairSVC(), "C", values, X, y, None, groups))
