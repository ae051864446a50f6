"""The one validator of what estimators are given.

X is not scanned for NaN or infinity here: the core finds them as it reads the values.
"""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import assert_all_finite, check_array, validate_data

from fairmargin._data.containers import check_same_index, is_instance_of, refuse_dask
from fairmargin._data.groups import Groups, encode_groups
from fairmargin._data.labels import encode_labels, positive_index
from fairmargin._data.sparse import as_csr
from fairmargin._data.weights import resolve_class_weight, validate_sample_weight

_FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The arguments of `fit`, checked and encoded.

    Rows of weight 0 keep their places, but their signs and groups mean nothing. `X` and
    `sample_weight` may be the caller's own arrays, and must not be written.
    """

    #: float32 or float64: an aligned array with any strides, or a CSR matrix.
    X: Any
    classes: NDArray[Any]
    #: +1 for `classes[1]` and -1 for `classes[0]`, whichever of them is `pos_label`.
    signs: NDArray[np.int8]
    is_positive: NDArray[np.bool_]
    sample_weight: NDArray[np.float64]
    #: In the order of `classes`.
    class_weight: NDArray[np.float64]
    groups: Groups | None
    #: For Dask's cells: how many rows each entry stands for.
    row_counts: NDArray[np.intp] | None = None


def validate_training_set(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    sensitive_features: Any,
    *,
    pos_label: Any,
    class_weight: Any,
) -> TrainingSet:
    """Check the arguments of `fit`, and record the features' number and names on `estimator`."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target "
            "y is None."
        )
    features = as_matrix(X, estimator)
    n_rows = features.shape[0]
    check_same_index(X=X, y=y, sample_weight=sample_weight, sensitive_features=sensitive_features)
    weights, present = validate_sample_weight(sample_weight, n_rows)
    codes, classes = encode_labels(y, n_rows, present=present)
    training_set = TrainingSet(
        X=features,
        classes=classes,
        signs=codes.astype(np.int8) * np.int8(2) - np.int8(1),
        is_positive=codes == positive_index(classes.tolist(), pos_label),
        sample_weight=weights,
        class_weight=resolve_class_weight(class_weight, classes.tolist(), codes, weights),
        groups=(
            None
            if sensitive_features is None
            else encode_groups(sensitive_features, n_rows, present=present)
        ),
    )
    # Last, so that refused input leaves a fitted estimator as it was.
    record_features(estimator, X)
    return training_set


def validate_training_features(estimator: Any, X: Any) -> Any:
    """Check `X` alone, and record the features' number and names on `estimator`."""
    features = as_matrix(X, estimator)
    record_features(estimator, X)
    return features


def record_features(estimator: Any, X: Any) -> None:
    """Set `n_features_in_`, and `feature_names_in_` if the columns have names."""
    validate_data(estimator, X, reset=True, skip_check_array=True)
    if is_instance_of(X, "polars", "DataFrame"):  # scikit-learn sees polars 2's names from 1.9 on.
        estimator.feature_names_in_ = np.array(X.columns, dtype=object)


def check_features(estimator: Any, X: Any) -> None:
    """Refuse columns other than those that `record_features` saw."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is None or not is_instance_of(X, "polars", "DataFrame"):
        validate_data(estimator, X, reset=False, skip_check_array=True)
    elif X.columns != names.tolist():
        raise ValueError(
            "The feature names should match those that were passed during fit, in the same order: "
            f"expected {reprlib.repr(names.tolist())}, got {reprlib.repr(X.columns)}."
        )


def validate_features(estimator: Any, X: Any) -> Any:
    """Check that `X` has the columns seen in `fit`; return it in the form of `TrainingSet.X`."""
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
    """Return `X` in the form of `TrainingSet.X`. `estimator` is for messages only."""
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
