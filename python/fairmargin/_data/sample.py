"""The one path from a caller's labels, weights and groups to their checked, encoded form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import Codes, FloatArray, Mask
from fairmargin._data.containers import check_same_index, count_rows
from fairmargin._data.groups import Groups, encode_groups
from fairmargin._data.labels import encode_labels, encode_outcomes, positive_index
from fairmargin._data.probabilities import encode_probabilities
from fairmargin._data.weights import validate_sample_weight

_NOT_GIVEN: Any = object()


@dataclass(frozen=True, eq=False)
class Summary:
    """What a `Sample` would lose where each of its entries stands for many rows that are alike."""

    row_counts: Codes
    #: Σw² / Σw over each entry's rows.
    typical_weights: FloatArray
    has_whole_weights: bool


@dataclass(frozen=True, eq=False)
class Sample:
    """All that is known of some rows, apart from their features.

    Rows of weight 0 keep their places, but their labels and groups mean nothing. `weights` may be
    the caller's own array, and must not be written.
    """

    #: Positions in `classes`.
    labels: Codes
    #: Sorted. A metric's sample may have only one, and an unlabelled sample has none.
    classes: NDArray[Any]
    #: The position of the positive class, which is 1 if it does not occur.
    positive: int
    weights: FloatArray
    groups: Groups | None
    #: For a metric: positions in `classes`.
    predictions: Codes | None = None
    summary: Summary | None = None

    @cached_property
    def is_positive(self) -> Mask:
        return np.equal(self.labels, self.positive)

    @property
    def is_selected(self) -> Mask:
        assert self.predictions is not None
        return np.equal(self.predictions, self.positive)

    @cached_property
    def is_present(self) -> Mask:
        return self.weights > 0

    @property
    def row_counts(self) -> NDArray[Any]:
        """How many rows of any weight each entry stands for."""
        return self.is_present if self.summary is None else self.summary.row_counts

    @property
    def cells(self) -> Codes:
        return cell_codes(self.labels, None if self.groups is None else self.groups.codes)

    @property
    def has_whole_weights(self) -> bool:
        if self.summary is not None:
            return self.summary.has_whole_weights
        return bool((self.weights == np.rint(self.weights)).all())

    def partitions(self, intersect: bool) -> tuple[Groups, ...]:
        """Return the partitions within which groups are compared with each other."""
        return () if self.groups is None else self.groups.partitions(intersect)

    def selected_by(self, predictions: NDArray[Any]) -> NDArray[Any]:
        """Turn whether entries are put in `classes[1]`, or their shares that are, into the same of
        the positive class."""
        if self.positive == 1:
            return predictions
        return ~predictions if predictions.dtype == bool else 1 - predictions

    def only(self, kept: Mask) -> "Sample":
        """Return the same entries, of which the others weigh 0."""
        summary = self.summary and replace(self.summary, row_counts=self.row_counts * kept)
        return replace(self, weights=self.weights * kept, summary=summary)

    def take(self, rows: Codes) -> "Sample":
        """Return some of the rows of a training sample, with all the classes and groups' names."""
        groups = None if self.groups is None else self.groups.take(rows)
        return replace(self, labels=self.labels[rows], weights=self.weights[rows], groups=groups)


def cell_codes(labels: NDArray[Any], groups: Codes | None) -> Codes:
    """Number each row's (group, label) cell, given labels of 0 and 1. Odd cells have label 1."""
    return labels.astype(np.intp, copy=False) if groups is None else 2 * groups + labels


def as_sample(
    y: Any,
    sample_weight: Any,
    sensitive_features: Any,
    *,
    group_probabilities: Any = None,
    n_rows: int | None = None,
    pos_label: Any = None,
    is_labelled: bool = True,
    y_pred: Any = _NOT_GIVEN,
    **beside: Any,
) -> Sample:
    """Check and encode the arguments of a fit or, given `y_pred`, of a metric.

    `n_rows` defaults to the length of `y`. Unless `is_labelled`, `y` is not read, and all rows are
    positive. `beside` are the call's other arguments whose pandas indexes must agree with these.
    """
    targets = {"y": y} if y_pred is _NOT_GIVEN else {"y_true": y, "y_pred": y_pred}
    name = next(iter(targets))
    if is_labelled and y is None:
        raise ValueError(f"This call requires {name} to be passed, but the target {name} is None.")
    if sensitive_features is not None and group_probabilities is not None:
        raise ValueError("Pass sensitive_features or group_probabilities, but not both.")
    check_same_index(
        **beside,
        **targets,
        sample_weight=sample_weight,
        sensitive_features=sensitive_features,
        group_probabilities=group_probabilities,
    )
    n_rows = count_rows(y, name) if n_rows is None else n_rows
    if n_rows == 0:
        raise ValueError(f"{name} is empty: it has 0 samples.")
    weights, present = validate_sample_weight(sample_weight, n_rows)
    predictions = None
    if y_pred is not _NOT_GIVEN:
        labels, predictions, classes, positive = encode_outcomes(
            y, y_pred, n_rows, pos_label=pos_label, present=present
        )
    elif is_labelled:
        labels, classes = encode_labels(y, n_rows, present=present)
        positive = positive_index(classes.tolist(), pos_label)
    else:
        labels, classes, positive = np.ones(n_rows, dtype=np.intp), np.empty(0), 1
    groups = None
    if sensitive_features is not None:
        groups = encode_groups(sensitive_features, n_rows, present=present)
    elif group_probabilities is not None:
        groups = encode_probabilities(group_probabilities, weights, labels == positive)
    return Sample(labels, classes, positive, weights, groups, predictions)
