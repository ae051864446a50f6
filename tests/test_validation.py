from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from fairmargin import FairLogisticRegression
from fairmargin._data.features import validate_features
from fairmargin._data.weights import resolve_class_weight
from fairmargin._fit.inputs import training_rows

X = np.arange(12.0).reshape(4, 3)
Y = [1, 0, 0, 1]


class Ridge(ClassifierMixin, BaseEstimator):
    """The least that scikit-learn's checks accept around the validator."""

    def __init__(self, class_weight=None, pos_label=None):
        self.pos_label = pos_label
        self.class_weight = class_weight

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    @staticmethod
    def _design(X):
        X = X.toarray() if sparse.issparse(X) else X
        assert_all_finite(X)
        return np.column_stack([X, np.ones(len(X))])

    def fit(self, X, y, sample_weight=None):
        data = validate(X, y, sample_weight, estimator=self)
        design = self._design(data.X)
        weighted = design.T * data.weights * data.class_weight[data.is_positive.astype(int)]
        hessian = weighted @ design + 0.01 * np.eye(design.shape[1])
        self.solution_ = np.linalg.solve(hessian, weighted @ data.signs)
        self.classes_ = data.classes
        return self

    def predict(self, X):
        check_is_fitted(self)
        scores = self._design(validate_features(self, X)) @ self.solution_
        return self.classes_[(scores > 0).astype(int)]


def validate(X=X, y=Y, weights=None, groups=None, *, estimator=None, **options):
    estimator = estimator or Ridge()
    if options:
        estimator.set_params(**options)
    rows, sample = training_rows(estimator, X, y, weights, groups, takes_dask=False)
    classes = sample.classes.tolist()
    by_class = resolve_class_weight(estimator.class_weight, classes, sample.labels, sample.weights)
    signs = 2 * sample.labels - 1
    return SimpleNamespace(
        X=rows,
        class_weight=by_class,
        signs=signs,
        **vars(sample) | {"is_positive": sample.is_positive},
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass():
    check_estimator(Ridge())
    check_dataframe_column_names_consistency("Ridge", Ridge())


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (0.0, 2.0), (False, True), ("no", "yes")])
def test_labels_in_any_coding(container, classes):
    y = container([classes[code] for code in Y])
    data = validate(y=y)
    assert data.classes.tolist() == list(classes)
    assert type(data.classes.tolist()[0]) is type(classes[0])
    assert data.is_positive.tolist() == [True, False, False, True]
    flipped = validate(y=y, pos_label=classes[0])
    assert flipped.is_positive.tolist() == [False, True, True, False]
    assert flipped.signs.tolist() == data.signs.tolist() == [1, -1, -1, 1]


def test_a_column_of_labels_warns():
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        assert validate(y=pd.DataFrame({"y": Y})).signs.tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"y": [0.2, 0.8, 0.8, 0.2]}, "continuous"),
        ({"y": [0, 1, None, 1]}, "missing"),
        ({"y": [1, "1", 1, "1"]}, "mixed types"),
        ({"y": [0, 1]}, "inconsistent numbers"),
        ({"y": np.eye(4)}, "1d array"),
        ({"pos_label": "1"}, "pos_label='1' is not one of"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"weights": [1, np.nan, 1, 1]}, "NaN"),
        ({"weights": [1, pd.NA, 1, 1]}, "missing"),
        ({"weights": [1e308] * 4}, "overflows"),
        ({"weights": ["1"] * 4}, "real numbers"),
        ({"weights": [0, 0, 0, 0]}, "zero"),
        ({"weights": [1, 0, 0, 1]}, "one class .* positive sample_weight"),
        ({"class_weight": {0: 0}}, "positive and finite"),
        ({"class_weight": {0: np.nan}}, "positive and finite"),
        ({"class_weight": {"1": 2}}, "the classes are"),
        ({"class_weight": "auto"}, "'balanced' or a dict"),
        ({"X": np.ma.masked_equal(X, 3)}, "masked"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_estimator_alone(arguments, message):
    arguments = {"X": X, "y": Y} | arguments
    data = [arguments.pop(name, None) for name in ("X", "y", "weights")]
    estimator = FairLogisticRegression(constraint=None, **arguments)
    with pytest.raises(ValueError, match=message):
        estimator.fit(*data)
    assert not hasattr(estimator, "n_features_in_")


def test_rows_of_weight_zero_add_no_class_or_group():
    data = validate(y=[1, 0, 7, 1], weights=[1, 2, 0, 1], groups=[["b", 1], ["c", 1]] * 2)
    assert data.classes.tolist() == [0, 1]
    assert data.weights.tolist() == [1, 2, 0, 1]
    assert validate(weights=[1, 2, 0, 1], groups=list("bcab")).groups.names == ("b", "c")


def test_class_weights():
    assert validate(weights=[1, 2, 4, 1], class_weight="balanced").class_weight == pytest.approx(
        [8 / 12, 8 / 4]
    )
    assert validate(class_weight={1: 3}).class_weight.tolist() == [1, 3]


@pytest.mark.parametrize("name", ["y", "weights", "groups"])
def test_a_shuffled_series_is_refused(name):
    with pytest.raises(ValueError, match="indexes of X and"):
        validate(pd.DataFrame(X), **{name: pd.Series([1, 2, 2, 1], index=[3, 1, 2, 0])})


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X[::-1, ::2], X.astype(np.float32)])
def test_float_arrays_are_not_copied(array):
    estimator = Ridge()
    assert validate(array, estimator=estimator).X is array
    assert validate_features(estimator, array) is array


@pytest.mark.parametrize(
    "features",
    [
        X.tolist(),
        X.astype(int),
        X.astype(np.float16),
        X.astype(">f8"),
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
        pd.DataFrame(X).astype({0: "Int64", 1: "Float64", 2: "category"}),
        pl.DataFrame(X),
    ],
)
def test_other_dense_input_becomes_aligned_native_floats(features):
    result = validate(features).X
    assert result.dtype in (np.float32, np.float64)
    assert result.flags.aligned
    assert (result == X).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_sparse_input_becomes_csr(layout, dtype):
    result = validate(sparse.csr_array(X.astype(dtype)).asformat(layout)).X
    assert result.format == "csr"
    assert result.dtype == (np.float32 if dtype is np.float32 else np.float64)
    assert (result.toarray() == X).all()


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix])
def test_unsorted_and_duplicate_indices_are_left_as_they_are(container, dtype):
    parts = np.array([1, 2, 3], dtype), np.array([2, 0, 2]), np.array([0, 3, 3, 3, 3])
    matrix = container(parts, shape=(4, 4))
    assert (validate(matrix).X.toarray() == matrix.toarray()).all()
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([1, 2, 3], [2, 0, 2])


@pytest.mark.parametrize("value", [-1, 10**6])
@pytest.mark.parametrize(
    ("layout", "part"),
    [(layout, part) for layout in ("csr", "csc", "bsr") for part in ("indices", "indptr")]
    + [("coo", "row"), ("coo", "col")],
)
def test_malformed_sparse_input_is_refused(layout, part, value):
    matrix = sparse.csr_array(X).asformat(layout)
    getattr(matrix, part)[1] = value
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        validate(matrix)


@pytest.mark.parametrize("library", [pd, pl])
def test_prediction_needs_the_same_columns(library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    estimator = Ridge().fit(frame, Y)
    with pytest.raises(ValueError, match="same order"):
        validate_features(estimator, frame[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        validate_features(estimator, X)
    with pytest.raises(ValueError, match="X has 2 features"):
        validate_features(estimator.fit(X, Y), X[:, :2])
