import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from fairmargin import FairnessWarning, FairProjection
from problems import CRITERIA, LAYOUTS, base
from reference import constraint_spread, solve_linear

both_methods = pytest.mark.parametrize("method", ["orthogonal", "pivot"])


def project(X, y, groups, method="orthogonal", sample_weight=None, **options):
    projection = FairProjection(method, **options)
    return projection.fit_transform(X, y, sample_weight=sample_weight, sensitive_features=groups)


@pytest.mark.parametrize("constraint", CRITERIA)
@pytest.mark.parametrize("n_groups", [2, 4])
def test_a_plain_svm_of_the_output_is_the_constrained_optimum(constraint, n_groups):
    X, y, groups = base(120, 9, n_groups)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    projected = project(X, y, groups, sample_weight=weights, constraint=constraint)
    svm = SVC(kernel="linear", tol=1e-8).fit(projected, y, sample_weight=weights)
    optimum = solve_linear(X, y, groups, constraint=constraint, sample_weight=weights)
    assert_allclose(svm.coef_[0], optimum.coef, atol=1e-4)


@both_methods
@pytest.mark.parametrize("constraint", CRITERIA)
@pytest.mark.parametrize("intersect", [True, False])
def test_every_column_has_equal_means(method, constraint, intersect):
    X, y, groups = base(300, 14, 6)
    groups = np.column_stack([groups % 2, groups // 2])
    options = {"pos_label": 0, "intersect": intersect}
    for column in project(X, y, groups, method, constraint=constraint, **options).T:
        assert constraint_spread(column, y, groups, constraint, **options) < 1e-13


def test_pivot_is_the_papers_formula_and_keeps_names():
    X, y, groups = base()
    u = X[(y == 1) & (groups == 0)].mean(axis=0) - X[(y == 1) & (groups == 1)].mean(axis=0)
    i = np.abs(u).argmax()
    frame = pd.DataFrame(X, columns=list("abcd"))
    projection = FairProjection("pivot").set_output(transform="pandas")
    output = projection.fit_transform(frame, y, sensitive_features=groups)
    assert_allclose(output, np.delete(X - np.outer(X[:, i], u / u[i]), i, axis=1), atol=1e-13)
    assert list(output) == list(np.delete(frame.columns, i))
    with pytest.raises(ValueError, match="same order"):
        projection.transform(frame[list("bacd")])


@both_methods
def test_unscaled_columns_each_get_equal_means(method):
    X, y, groups = base(300, 8, 4)
    X *= 10.0 ** np.array([12, 0, -9, 3, 0, -4, -12, -9])
    output = project(X, y, groups, method)
    for column in output.T:
        assert constraint_spread(column, y, groups, "equal_opportunity") < 1e-9 * column.std()


@both_methods
@pytest.mark.parametrize("layout", ["c", "csr"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 2.0**30), (1e160, 0), (1e-160, 0)])
def test_offset_and_scale_do_not_change_the_directions(method, layout, scale, offset):
    X, y, groups = base(groups=3)
    X = np.round(X * 2**16) / 2**16  # So that adding the offset is exact.
    plain = FairProjection(method).fit(X, y, sensitive_features=groups)
    moved = LAYOUTS[layout](X * scale + offset)
    moved = FairProjection(method).fit(moved, y, sensitive_features=groups)
    assert_allclose(moved.components_, plain.components_, atol=1e-12)


@both_methods
def test_redundant_constraints_remove_nothing_more(method):
    X, y, groups = base()
    twice = np.column_stack([groups, 1 - groups])
    expected = project(X, y, groups, method)
    assert_allclose(project(X, y, twice, method, intersect=False), expected, atol=1e-12)

    X = X * 1e6 + 1e9
    order = np.random.default_rng(0).permutation(len(y))
    X, y = np.vstack([X, X[order]]), np.r_[y, y[order]]
    assert_array_equal(project(X, y, np.arange(len(y)) // len(order), method), X)


@both_methods
def test_as_many_constraints_as_features_warns(method):
    X, y, groups = base(columns=2, groups=5)
    with pytest.warns(FairnessWarning, match="every direction"):
        assert_allclose(project(X, y, groups, method), 0, atol=1e-13)


@both_methods
def test_weights_repeat_rows_and_names_do_not_matter(method):
    X, y, groups = base(groups=3)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    names = np.array(["z", "a", "m"])[groups]
    repeated = FairProjection(method).fit(X[rows], y[rows], sensitive_features=names[rows])
    holed = np.where(counts[:, np.newaxis] > 0, X, np.nan)
    weighted = FairProjection(method).fit(holed, y, counts, sensitive_features=groups)
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-12)


@both_methods
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree_and_are_not_written(method, layout):
    X, y, groups = base()
    X = (X * (X > -0.5)).astype(np.float32).astype(float)
    given = LAYOUTS[layout](X.copy())
    assert_allclose(project(given, y, groups, method), project(X, y, groups, method), atol=1e-13)
    assert abs(given - X).max() == 0


def test_demographic_parity_needs_no_labels():
    X, y, groups = base()
    options = {"constraint": "demographic_parity"}
    assert_array_equal(project(X, None, groups, **options), project(X, y, groups, **options))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_refused_input_leaves_the_earlier_fit(bad):
    X, y, groups = base()
    projection = FairProjection().fit(X, y, sensitive_features=groups)
    expected = projection.transform(X)
    spoilt = X.copy()
    spoilt[y.argmin(), 0] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        projection.fit(spoilt[:, :3], y, sensitive_features=groups)
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        projection.transform(spoilt)
    with pytest.raises(ValueError, match="scaling"):
        projection.fit(np.sign(X) * 1.7e308, y, sensitive_features=groups)
    assert_array_equal(pickle.loads(pickle.dumps(projection)).transform(X), expected)


def test_a_pipeline_routes_the_groups_with_no_set_up():
    X, y, groups = base()
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(FairProjection(), LogisticRegression())
        scores = model.fit(X, y, sensitive_features=groups).decision_function(X)
    assert constraint_spread(scores, y, groups, "equal_opportunity") < 1e-12


@both_methods
@pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")
def test_estimator_checks(method):
    check_estimator(FairProjection(method), on_skip=None)


def test_many_dependent_groups_lose_only_the_directions_in_which_they_differ():
    """200 groups' means span 90 directions, of lengths from 1 down to 1e-8."""
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(1100, 90)))[0].T
    means = rng.normal(size=(200, 90)) * np.logspace(0, -8, 90) @ directions
    X, groups = np.repeat(means, 10, axis=0), np.arange(2000) // 10
    model = FairProjection(constraint="demographic_parity").fit(X, sensitive_features=groups)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(90), atol=1e-12)
    assert np.ptp(model.transform(means), axis=0).max() < 1e-12
