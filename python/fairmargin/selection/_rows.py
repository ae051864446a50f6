"""A search's data, and its division into folds."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import model_selection
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from fairmargin._backend.records import FloatArray
from fairmargin._data.containers import check_same_index, refuse_dask
from fairmargin._data.groups import Groups, encode_groups
from fairmargin._data.labels import encode_labels
from fairmargin._data.sparse import as_csr
from fairmargin._data.weights import validate_sample_weight
from fairmargin._warnings import collect_warnings, warn_caller

Indices = NDArray[np.intp]

WEIGHTS = "sample_weight"
GROUPS = "sensitive_features"

_STRATIFIED = (
    model_selection.StratifiedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.StratifiedShuffleSplit,
    model_selection.StratifiedGroupKFold,
)


@dataclass(frozen=True, eq=False)
class Rows:
    """What estimators and scorers are given, with the labels and groups also encoded."""

    X: Any
    y: NDArray[Any]
    #: `sample_weight` and `sensitive_features`, where the caller passed them.
    metadata: dict[str, Any]
    classes: NDArray[Any]
    label_codes: Indices
    weights: FloatArray
    groups: Groups | None
    #: Further arguments of the classifier's `fit`.
    fit_params: dict[str, Any] = field(default_factory=dict)

    def take(self, rows: Indices, kernel_columns: Indices | None = None) -> "Rows":
        if kernel_columns is not None and np.shape(self.X) != (len(self.y), len(self.y)):
            raise ValueError(
                f"A precomputed kernel must be a square matrix; got shape {np.shape(self.X)}."
            )
        X = _safe_indexing(self.X, rows)
        if kernel_columns is not None:
            X = (X if sparse.issparse(X) else np.asarray(X))[:, kernel_columns]
        return Rows(
            X,
            self.y[rows],
            {name: _safe_indexing(values, rows) for name, values in self.metadata.items()},
            self.classes,
            self.label_codes[rows],
            self.weights[rows],
            None if self.groups is None else _take_groups(self.groups, rows),
            _check_method_params(self.y, self.fit_params, rows),
        )


def validate_rows(X: Any, y: Any, sample_weight: Any, sensitive_features: Any) -> Rows:
    """Check all but the values of `X`, which only the estimator can judge."""
    if y is None:
        raise ValueError("FairSearchCV requires y to be passed, but the target y is None.")
    check_same_index(X=X, y=y, sample_weight=sample_weight, sensitive_features=sensitive_features)
    refuse_dask(X, "X")
    X = as_csr(X) if sparse.issparse(X) else _indexable(X)
    n_rows = X.shape[0] if sparse.issparse(X) else len(X)
    if n_rows == 0:
        raise ValueError("X has 0 samples, while a search needs at least 2.")
    weights, present = validate_sample_weight(sample_weight, n_rows)
    codes, classes = encode_labels(y, n_rows, present=present)
    metadata: dict[str, Any] = {} if sample_weight is None else {"sample_weight": weights}
    groups = None
    if sensitive_features is not None:
        groups = encode_groups(sensitive_features, n_rows, present=present)
        metadata["sensitive_features"] = _indexable(sensitive_features)
    return Rows(X, classes[codes], metadata, classes, codes, weights, groups)


def make_folds(cv: Any, data: Rows, split_groups: Any) -> list[tuple[Indices, Indices]]:
    """Return each fold's training and validation rows, without those that weigh nothing."""
    refuse_dask(split_groups, "groups")
    if isinstance(cv, Integral | None):
        cv = model_selection.StratifiedKFold(5 if cv is None else cv)
    splitter = model_selection.check_cv(cv)
    has_weight = data.weights > 0
    if isinstance(splitter, _STRATIFIED):
        rows = np.flatnonzero(has_weight)
        if split_groups is not None:
            split_groups = _safe_indexing(_indexable(split_groups), rows)
        splits = _stratified_splits(splitter, data, rows, split_groups)
        folds = [(rows[train], rows[test]) for train, test in splits]
    else:
        everything = np.arange(len(has_weight))  # Indexing it turns masks and lists into indices.
        folds = [
            (everything[train][has_weight[train]], everything[test][has_weight[test]])
            for train, test in splitter.split(data.X, data.y, split_groups)
        ]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError(
            "cv must give at least one split, and each needs training and validation rows of "
            "positive weight. An iterator of splits can be used only once."
        )
    return folds


def _stratified_splits(
    splitter: Any, data: Rows, rows: Indices, split_groups: Any
) -> list[tuple[Indices, Indices]]:
    labels = data.label_codes[rows]
    if data.groups is not None:
        # Numbered by first row, so that the folds do not depend on the groups' names.
        _, first_rows, cell_of = np.unique(
            2 * data.groups.codes[rows] + labels, return_index=True, return_inverse=True
        )
        try:
            # Its warning of a small cell would call it a class. The folds' own ones name it.
            with collect_warnings():
                return list(splitter.split(rows, first_rows[cell_of], split_groups))
        except ValueError as error:
            splits = list(splitter.split(rows, labels, split_groups))
            warn_caller(f"The folds are stratified by label only, as groups are too small: {error}")
            return splits
    return list(splitter.split(rows, labels, split_groups))


def _take_groups(groups: Groups, rows: Indices) -> Groups:
    """Keep every name, so that all folds' count tables have the same shape."""
    columns = tuple(_take_groups(column, rows) for column in groups.columns)
    return replace(groups, codes=groups.codes[rows], columns=columns)


def _indexable(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return list(values)
    if not hasattr(values, "shape") or not hasattr(values, "__getitem__"):
        values = np.asarray(values)
    if not values.shape:
        raise ValueError(f"Expected an array-like with one entry for each row; got {values!r}.")
    return values
