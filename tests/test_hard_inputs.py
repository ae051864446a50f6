"""Ordinary inputs on which libraries of this kind hang, or are wrong without a word."""

import mmap
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import PredefinedSplit

from estimators import (
    BOUNDED,
    CLASSIFIERS,
    ESTIMATORS,
    OF_CLASSES,
    REGRESSORS,
    SOLVERS,
    fit,
    output,
)
from fairmargin import FairnessWarning
from problems import LAYOUTS, base, csr_64
from reference import constraint_spread

X, Y, GROUPS = base()
X = np.round(X * 256) / 256  # Exact in float32, and after every shift below.
pytestmark = pytest.mark.filterwarnings("ignore:The unbalance ratios are all near 1")

NAMES = ["a", "b", "c", "d"]

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
every_classifier = pytest.mark.parametrize("name", CLASSIFIERS)
every_estimator_of_classes = pytest.mark.parametrize("name", OF_CLASSES)
every_model = pytest.mark.parametrize("name", [*CLASSIFIERS, *REGRESSORS])
every_solver = pytest.mark.parametrize("name", SOLVERS)
allow_fairness_warnings = pytest.mark.filterwarnings("ignore::fairmargin.FairnessWarning")


def assert_same_model(model, other, atol=1e-4):
    assert_allclose(output(model, X), output(other, X), rtol=0, atol=atol)


def replace_first(values, first, dtype=float):
    values = np.array(values, dtype=dtype)
    values.flat[0] = first
    return values


def assert_solved_or_explained(name, features, **parameters):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit(name, features, Y, GROUPS, **parameters)
    messages = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    assert np.isfinite(output(model, features)).all()
    if model.status_ in ("optimal", "approximate", "searched"):
        assert not messages
        # The gap is NaN where the problem is not convex.
        is_wide = model.duality_gap_ > 1e-3 * model.objective_ + 1e-6
        assert model.status_ != "optimal" or not is_wide
    else:
        assert "duality gap of" in messages[0]
        assert "likely cause" in messages[0]
    return model


@every_model
def test_one_huge_column_ends(name):
    assert_solved_or_explained(name, X * [1e5, 1, 1, 1])


@every_model
def test_a_huge_c_ends(name):
    assert_solved_or_explained(
        name, X, **{"alpha": 1e-10} if name in ("ridge", "lasso") else {"C": 1e10}
    )


def test_a_steep_polynomial_ends():
    model = assert_solved_or_explained("rbf", X, kernel="poly", degree=7, gamma=1000, tol=1e-3)
    if model.status_ == "optimal":  # This kernel separates the classes.
        assert np.min((2 * Y - 1) * output(model, X)) > 0.99


@pytest.mark.parametrize("name", [*CLASSIFIERS, *REGRESSORS, "search"])
def test_overflowing_features_are_refused(name):
    with pytest.raises(ValueError, match="scal"):
        fit(name, X * 1e160, Y, GROUPS)


@pytest.mark.parametrize("name", ["rbf", "rbf_max_gap", "svr"])
def test_an_overflowing_polynomial_is_refused(name):
    with pytest.raises(ValueError, match="scal"):
        fit(name, X * 1e6, Y, GROUPS, kernel="poly", degree=30, gamma=1.0)


def test_degree_30_is_refused_or_ends():
    try:
        assert_solved_or_explained("rbf", X, kernel="poly", degree=30, tol=1e-3)
    except ValueError as error:
        assert "scal" in str(error)  # noqa: PT017


def test_the_projection_of_huge_features_is_exact():
    huge = fit("projection", X * 1e160, Y, GROUPS).transform(X * 1e160)
    assert_allclose(huge / 1e160, fit("projection", X, Y, GROUPS).transform(X), atol=1e-12)


@every_estimator
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_features_must_be_finite(name, value, message):
    model = fit(name, X, Y, GROUPS)
    before = output(model, X)
    for bad in replace_first(X, value), sparse.csr_array(replace_first(X, value)):
        with pytest.raises(ValueError, match=message):
            model.fit(bad, 1 - Y, sensitive_features=GROUPS)
        with pytest.raises(ValueError, match=message):
            output(model, bad)
    assert_array_equal(output(model, X), before)


@every_model
@pytest.mark.parametrize(("shift", "dtype"), [(100, float), (1e4, np.float32), (1e8, float)])
def test_an_offset_changes_no_prediction(name, shift, dtype):
    shifted = (X + shift).astype(dtype)
    expected = fit(name, X, Y, GROUPS).predict(X)
    found = fit(name, shifted, Y, GROUPS).predict(shifted)
    assert_allclose(found, expected, rtol=0, atol=1e-4 if name in REGRESSORS else 0)


@every_estimator
def test_rows_of_weight_zero_are_absent(name):
    kept = np.arange(len(Y)) % 3 > 0
    features, groups = np.where(kept[:, None], X, 1e3), np.where(kept, GROUPS, 7)
    model = fit(name, features, Y, groups, kept.astype(float))
    assert_same_model(model, fit(name, X[kept], Y[kept], GROUPS[kept]))
    if hasattr(model, "support_"):
        assert kept[model.support_].all()
        assert_array_equal(model.support_vectors_[: len(model.support_)], X[model.support_])


@every_estimator
def test_integer_weights_repeat_rows(name, request):
    if name == "any_learner":
        request.applymarker(
            pytest.mark.xfail(reason="the search ends at slightly other weights", strict=True)
        )
    counts = np.random.default_rng(0).integers(1, 4, len(Y)) + 2 * Y
    rows = np.repeat(np.arange(len(Y)), counts)

    def options(rows):
        if name == "any_learner":  # A row's copies must share its fold.
            return {"cv": PredefinedSplit(rows % 3)}
        if name in REGRESSORS:  # So that the gap is more than rounding.
            return {"max_gap": 0.01}
        return {"class_weight": "balanced"} if name in CLASSIFIERS else {}

    weighted = fit(name, X, Y, GROUPS, counts, **options(np.arange(len(Y))))
    repeated = fit(name, X[rows], Y[rows], GROUPS[rows], **options(rows))
    assert_same_model(weighted, repeated)
    for statistic in ("class_weight_", "gamma_", "gap_", "objective_"):
        if hasattr(weighted, statistic):
            assert_allclose(getattr(weighted, statistic), getattr(repeated, statistic), rtol=1e-6)


@every_estimator
def test_bad_weights_are_refused(name):
    ones = np.ones(len(Y))
    for weights, message in [
        (replace_first(ones, -1), "negative"),
        (replace_first(ones, np.nan), "NaN"),
        (replace_first(ones, np.inf), "infinity"),
        (0 * ones, "zero"),
        *[(Y, "only one class")] * (name in OF_CLASSES),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(name, X, Y, GROUPS, weights)


def unsorted(matrix):
    for start, end in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
        for array in matrix.indices, matrix.data:
            array[start:end] = array[start:end][::-1].copy()
    matrix.has_sorted_indices = False
    return matrix


@every_estimator
def test_layouts_give_the_dense_result_and_are_not_written(name, tmp_path):
    np.save(tmp_path / "X.npy", X)
    layouts = [layout(X.copy()) for layout in LAYOUTS.values()] + [
        unsorted(csr_64(X)),
        unsorted(csr_64(X.T)).T,
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
        X.astype(">f8"),
    ]
    if name == "any_learner":  # Its learner would compute in float32.
        layouts = [each for each in layouts if each.dtype != np.float32]
    expected = output(fit(name, X, Y, GROUPS), X)
    for features in layouts:
        is_sparse = sparse.issparse(features)
        arrays = [features.data, features.indices, features.indptr] if is_sparse else [features]
        arrays += [Y.copy(), GROUPS.copy(), np.ones(len(Y))]
        before = [array.tobytes() for array in arrays]
        model = fit(name, features, *arrays[-3:])
        assert_allclose(output(model, features), expected, atol=1e-4)
        assert [array.tobytes() for array in arrays] == before


@every_estimator
def test_frames_work_and_reordered_columns_are_refused(name):
    expected = output(fit(name, X, Y, GROUPS), X)
    text = np.array(["f", "m"])[GROUPS]
    nullable = pd.DataFrame(X, columns=NAMES).astype({"a": "Float64", "b": "category"})
    for frame, y, groups in [
        (nullable, pd.Series(Y, dtype="Int64"), pd.Series(text, dtype="category")),
        (pl.DataFrame(X, schema=NAMES), pl.Series(Y), pl.Series(text, dtype=pl.Categorical)),
    ]:
        model = fit(name, frame, y, groups)
        assert_allclose(output(model, frame), expected, atol=1e-4)
        with pytest.raises(ValueError, match="same order"):
            output(model, frame[NAMES[::-1]])


@pytest.mark.parametrize(
    "name", ["rbf", "rbf_max_gap", pytest.param("svr", marks=allow_fairness_warnings)]
)
@pytest.mark.parametrize("cache_size", [0, 1e-6, 1e14, 1e300])
def test_any_cache_size_is_clamped(name, cache_size):
    wide, y, groups = base(300, 200)  # Wide enough for kernel values to be worth keeping.
    expected = output(fit(name, wide, y, groups), wide)
    model = fit(name, wide, y, groups, cache_size=cache_size)
    assert_allclose(output(model, wide), expected, atol=1e-2)


@every_estimator
@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_past_32_bits(name, axis, tmp_path):
    """Only the pages that hold X exist: the rest of the file is a hole."""
    shape = X.shape if axis == 0 else X.shape[::-1]
    stride = 2**31 // (shape[0] - 1) + 1
    try:
        mapped = np.memmap(tmp_path / "X", np.float32, "w+", shape=(shape[0], stride))
    except OSError:
        pytest.skip("no room to map a large file")
    (tmp_path / "X").unlink()
    mapped._mmap.madvise(mmap.MADV_RANDOM)
    features = np.asarray(mapped)[:, : shape[1]]
    features = features if axis == 0 else features.T
    features[:] = X
    expected = output(fit(name, X, Y, GROUPS), X)
    assert_allclose(output(fit(name, features, Y, GROUPS), features), expected, atol=1e-4)


@every_estimator_of_classes
@pytest.mark.filterwarnings("ignore:.*only because it sorts after")
def test_labels_in_any_coding(name):
    expected = fit(name, X, Y, GROUPS)
    for classes in [-1, 1], [0, 2], [False, True], ["no", "yes"]:
        model = fit(name, X, np.array(classes)[Y], GROUPS)
        assert_same_model(model, expected, atol=0)
        if name != "projection":
            assert model.classes_.tolist() == classes
            assert_array_equal(model.predict(X), np.array(classes)[expected.predict(X)])


@every_solver
@pytest.mark.parametrize("positive", [0, 1])
def test_pos_label_picks_the_equalised_class_in_any_row_order(name, positive):
    labels, order = np.array(["no", "yes"]), np.argsort(-Y)
    model = fit(name, X[order], labels[Y][order], GROUPS[order], pos_label=labels[positive])
    assert model.classes_.tolist() == ["no", "yes"]
    scores = output(model, X)
    assert constraint_spread(scores, Y, GROUPS, "equal_opportunity", pos_label=positive) < 1e-6
    assert constraint_spread(scores, Y, GROUPS, "equal_opportunity", pos_label=1 - positive) > 1e-3


@every_estimator_of_classes
def test_bad_labels_are_refused(name):
    for y, message in [
        (0 * Y, "only one class"),
        *[(replace_first(Y, 2), "3 classes")] * (name == "projection"),
        (X[:, 0], "continuous"),
        (replace_first(Y, np.nan), "missing values"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(name, X, y, GROUPS)


@pytest.mark.parametrize("name", REGRESSORS)
def test_bad_targets_are_refused(name):
    for y in replace_first(Y, np.nan), replace_first(Y, np.inf), np.array(["no", "yes"])[Y]:
        with pytest.raises(ValueError, match=r"\by\b"):
            fit(name, X, y, GROUPS)


@every_estimator
def test_bad_groups_are_refused(name):
    for groups, message in [
        *[([gap] * len(GROUPS), "only missing values") for gap in (None, np.nan, pd.NA)],
        (replace_first(GROUPS, "1", object), "mixed types"),
        (X[:, 0], "looks continuous.*Bin it"),
        (pd.Series(GROUPS).sample(frac=1, random_state=0), "indexes of y and sensitive_features"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(name, X, pd.Series(Y), groups)


@every_estimator
def test_too_many_groups_are_refused_before_x_is_read(name):
    rows = np.arange(5000)
    with pytest.raises(ValueError, match=r"more than 1024 distinct values.*Bin it"):
        fit(name, np.broadcast_to(0.0, (len(rows), 10**9)), rows % 2, rows % 1025)


def test_a_precomputed_kernel_must_be_square_symmetric_and_dense():
    kernel = X @ X.T
    for bad, message in [
        (np.broadcast_to(0.0, (len(Y), 10**6)), r"square; got shape \(200, 1000000\)"),
        (np.triu(kernel), "symmetric"),
        (sparse.csr_array(kernel), "dense"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit("rbf", bad, Y, GROUPS, kernel="precomputed")


@every_estimator
@allow_fairness_warnings
def test_the_coding_of_groups_does_not_matter(name):
    groups = base(groups=3)[2]
    expected = fit(name, X, Y, groups)
    for names in [0.02, 0, 0.01], ["z", "y", "x"]:
        assert_same_model(fit(name, X, Y, np.array(names)[groups]), expected, atol=1e-9)


@every_estimator
def test_lookalike_groups_are_kept_apart(name):
    with pytest.warns(FairnessWarning, match="'Male' and 'male '"):
        model = fit(name, X, Y, np.array(["Male", "male "])[GROUPS])
    assert_same_model(model, fit(name, X, Y, GROUPS), atol=0)


@every_estimator_of_classes
def test_a_group_without_positives_is_named_and_the_rest_constrained(name):
    groups = np.where((Y == 0) & (np.arange(len(Y)) < 40), "few", np.array(["f", "m"])[GROUPS])
    with pytest.warns(FairnessWarning, match="'few'"):
        model = fit(name, X, Y, groups)
    if name in (*BOUNDED, "any_learner"):
        assert model.gap_ <= model.max_gap
    else:
        means = [output(model, X)[(Y == 1) & (group == GROUPS)].mean(axis=0) for group in (0, 1)]
        assert_allclose(*means, atol=1e-6)


@pytest.mark.parametrize("name", [*CLASSIFIERS, *REGRESSORS, "any_learner"])
def test_one_group_warns_and_has_no_gap(name):
    with pytest.warns(FairnessWarning, match="only group 'f'"):
        model = fit(name, X, Y, ["f"] * len(Y))
    assert np.isnan(model.gap_)
    no_bound = {} if name in REGRESSORS else {"max_gap": None}
    assert_same_model(model, fit(name, X, Y, None, constraint=None, **no_bound), atol=1e-2)


@pytest.mark.parametrize("name", [*SOLVERS, *REGRESSORS, "projection"])
def test_identical_groups_constrain_nothing(name):
    twice = np.tile(X, (2, 1)), np.tile(Y, 2), np.repeat([0, 1], len(Y))
    assert_same_model(fit(name, *twice), fit(name, *twice, constraint=None))


@pytest.mark.parametrize("name", sorted({*SOLVERS, *REGRESSORS} - {"rbf", "landmarks", "svr"}))
def test_as_many_constraints_as_features_warn_of_a_constant(name):
    features, y, groups = base(groups=5)
    with pytest.warns(FairnessWarning, match="constant"):
        model = fit(name, features, y, groups)
    assert np.ptp(output(model, features)) < 1e-6


@pytest.mark.parametrize(
    "recode",
    [
        lambda y: pd.Series(y == 1, dtype=object),
        lambda y: pd.Series(y, dtype=object),
        lambda y: pd.Series(y == 1, dtype="boolean"),
        lambda y: pd.Series(np.array(["no", "yes"])[y], dtype="category"),
        lambda y: np.array([b"no", b"yes"])[y],
        lambda y: np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[D]")[y],
        lambda y: np.array(["no", "yes"])[y].tolist(),
    ],
)
@pytest.mark.parametrize("name", ["rbf", "logistic", "search", "any_learner"])
@pytest.mark.filterwarnings("ignore:.*only because it sorts after")
def test_score_takes_the_labels_that_fit_takes(name, recode):
    X, y, groups = base()
    if name == "any_learner" and np.asarray(recode(y)).dtype.kind == "S":
        pytest.skip("scikit-learn's classifiers refuse bytes")
    expected = (fit(name, X, y, groups).predict(X) == y).mean()
    assert fit(name, X, recode(y), groups).score(X, recode(y)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["logistic", "search", "any_learner"])
def test_score_reads_rows_as_fit_does(name):
    X, y, groups = base()
    model, is_known = fit(name, X, y, groups), np.arange(200) > 20
    expected = (model.predict(X) == y)[is_known].mean()
    assert model.score(X, np.where(is_known, y, np.nan), is_known) == pytest.approx(expected)
    unrelated = pd.Series(y, index=np.arange(1000, 1200))
    assert model.score(pd.DataFrame(X), unrelated) == model.score(X, y)
    with pytest.raises(ValueError, match="indexes"):
        model.score(pd.DataFrame(X), pd.Series(y).sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match=r"(?i)mix"):
        model.score(X, y.astype(str))
