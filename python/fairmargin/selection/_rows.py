"""A search's data, and its division into folds."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import model_selection
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from fairmargin._base.arrays import Codes
from fairmargin._data.containers import refuse_dask
from fairmargin._data.sample import Sample, as_regression_sample, as_sample
from fairmargin._data.sparse import as_csr
from fairmargin._warnings import collect_warnings, warn_caller

WEIGHTS = "sample_weight"
GROUPS = "sensitive_features"
PROBABILITIES = "group_probabilities"
#: The two ways to give the groups. A call has at most one.
GROUP_ARGUMENTS = frozenset({GROUPS, PROBABILITIES})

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
    #: The weights and the groups, where the caller passed them.
    metadata: dict[str, Any]
    sample: Sample
    #: Further arguments of the classifier's `fit`.
    fit_params: dict[str, Any] = field(default_factory=dict)

    def take(self, rows: Codes, kernel_columns: Codes | None = None) -> "Rows":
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
            self.sample.take(rows),
            _check_method_params(self.y, self.fit_params, rows),
        )


def validate_rows(
    X: Any,
    y: Any,
    sample_weight: Any,
    sensitive_features: Any,
    group_probabilities: Any,
    pos_label: Any = None,
    *,
    is_regression: bool = False,
) -> Rows:
    """Check all but the values of `X`, which only the estimator can judge."""
    refuse_dask(X, "X")
    rows = as_csr(X) if sparse.issparse(X) else _indexable(X)
    n_rows = rows.shape[0] if sparse.issparse(rows) else len(rows)
    if n_rows == 0:
        raise ValueError("X has 0 samples, while at least 2 are needed.")
    if not is_regression:
        sample = as_sample(
            y,
            sample_weight,
            sensitive_features,
            group_probabilities=group_probabilities,
            n_rows=n_rows,
            pos_label=pos_label,
            takes_many=True,
            X=X,
        )
    elif group_probabilities is None:
        sample = as_regression_sample(y, sample_weight, sensitive_features, n_rows=n_rows, X=X)
    else:
        raise ValueError("group_probabilities are not supported for a regression.")
    metadata: dict[str, Any] = {} if sample_weight is None else {WEIGHTS: sample.weights}
    if sensitive_features is not None:
        metadata[GROUPS] = _indexable(sensitive_features)
    if group_probabilities is not None:
        is_sparse = sparse.issparse(group_probabilities)
        metadata[PROBABILITIES] = (sparse.csr_array if is_sparse else _indexable)(
            group_probabilities
        )
    targets = sample.classes[sample.labels] if sample.targets is None else sample.targets
    return Rows(rows, targets, metadata, sample)


def make_folds(cv: Any, data: Rows, split_groups: Any) -> list[tuple[Codes, Codes]]:
    """Return each fold's training and validation rows, without those that weigh nothing."""
    refuse_dask(split_groups, "groups")
    if isinstance(cv, Integral | None):
        cv = model_selection.StratifiedKFold(5 if cv is None else cv)
    splitter = model_selection.check_cv(cv)
    has_weight = data.sample.is_present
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
    splitter: Any, data: Rows, rows: Codes, split_groups: Any
) -> list[tuple[Codes, Codes]]:
    labels = data.sample.labels[rows]
    if data.sample.groups is not None:
        # Numbered by first row, so that the folds do not depend on the groups' names.
        _, first_rows, cell_of = np.unique(
            data.sample.cells[rows], return_index=True, return_inverse=True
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


def _indexable(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return list(values)
    if not hasattr(values, "shape") or not hasattr(values, "__getitem__"):
        values = np.asarray(values)
    if not values.shape:
        raise ValueError(f"Expected an array-like with one entry for each row; got {values!r}.")
    return values
