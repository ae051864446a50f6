"""The one validator of X.

X is not scanned for NaN or infinity here: the core finds them as it reads the values.
"""

import reprlib
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import assert_all_finite, check_array, validate_data

from fairmargin._data.containers import refuse_dask
from fairmargin._data.sparse import as_csr

_FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


def record_features(estimator: Any, X: Any) -> None:
    """Set `n_features_in_`, and `feature_names_in_` if the columns have names."""
    if _is_ready(X) and not hasattr(estimator, "feature_names_in_"):
        estimator.n_features_in_ = X.shape[1]  # Looking for names would cost a small fit a tenth.
        return
    validate_data(estimator, X, reset=True, skip_check_array=True)
    if (labels := _labels(X)) and not hasattr(estimator, "feature_names_in_"):
        estimator._column_labels_ = list(map(str, labels))  # scikit-learn ignores numbers.
    if names := _foreign_names(X):
        estimator.feature_names_in_ = np.array(names, dtype=object)


def check_features(estimator: Any, X: Any) -> None:
    """Refuse columns other than those that `record_features` saw."""
    if not (names := _foreign_names(X)) or not hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    elif names != estimator.feature_names_in_.tolist():
        _refuse_names(estimator.feature_names_in_.tolist(), names)
    if hasattr(estimator, "_column_labels_"):
        check_columns(estimator, X)


def check_columns(wrapper: Any, X: Any) -> None:
    """Refuse a frame that would pass for the fitted one by position, though its names differ.

    Whether it may have more columns or fewer is for the wrapper's learner to say.
    """
    labels = _labels(X)
    expected = list(getattr(wrapper, "_column_labels_", getattr(wrapper, "feature_names_in_", [])))
    # LightGBM, whose names a saved model may hold, writes "_" for a space.
    old, new = ([str(name).replace(" ", "_") for name in each] for each in (expected, labels))
    are_names = hasattr(wrapper, "feature_names_in_") and all(isinstance(k, str) for k in labels)
    if old != new and len(old) == len(new) and (are_names or sorted(old) == sorted(new)):
        _refuse_names(expected, labels)


def _refuse_names(expected: list[Any], names: list[Any]) -> None:
    raise ValueError(
        "The feature names should match those that were passed during fit, in the same order: "
        f"expected {reprlib.repr(expected)}, got {reprlib.repr(names)}."
    )


def _labels(X: Any) -> list[Any]:
    return list(X.columns) if nw.dependencies.is_pandas_dataframe(X) else _foreign_names(X)


def _foreign_names(X: Any) -> list[str]:
    """Before 1.9, scikit-learn may miss the names of a frame that is not pandas'."""
    is_foreign = nw.dependencies.is_into_dataframe(X) and not nw.dependencies.is_pandas_dataframe(X)
    return nw.from_native(X, eager_only=True).columns if is_foreign else []


def validate_features(estimator: Any, X: Any) -> Any:
    """Check that `X` has the columns seen in `fit`; return it as `as_matrix` does."""
    if (
        _is_ready(X)
        and X.shape[1] == getattr(estimator, "n_features_in_", None)
        and not hasattr(estimator, "feature_names_in_")
    ):
        return X
    features = as_matrix(X, estimator)
    if features.shape[1] != getattr(estimator, "n_features_in_", None):
        # The core, which checks the values, won't see these. scikit-learn reports NaN first.
        assert_all_finite(features, input_name="X")
    check_features(estimator, X)
    return features


def _is_ready(X: Any) -> bool:
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size > 0
        and X.dtype in _FLOAT_TYPES
        and X.flags.aligned
    )


def as_matrix(X: Any, estimator: Any = None) -> Any:
    """Return float32 or float64: an aligned array with any strides, or a CSR matrix.

    It may be the caller's own, and must not be written. `estimator` is for messages only.
    """
    if _is_ready(X):
        return X
    refuse_dask(X, "X")
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError("X contains masked values. Drop those rows or fill them in.")
    if not sparse.issparse(X):
        # A pandas frame of sparse columns comes out of this as a sparse matrix.
        X = check_array(
            X,
            accept_sparse=True,
            dtype=_FLOAT_TYPES,
            ensure_all_finite=False,
            estimator=estimator,
            input_name="X",
        )
    if not sparse.issparse(X):
        return np.require(X, np.float32 if X.dtype == np.float32 else np.float64, ["ALIGNED"])
    return as_csr(X)
