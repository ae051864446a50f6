"""Binary labels and predictions, in any coding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from fairmargin._base.arrays import Codes, Mask
from fairmargin._data.containers import check_length, restore_rows, select_rows, split_columns
from fairmargin._data.factorize import Factors, TooManyValuesError, check_one_kind, factorize
from fairmargin._warnings import warn_caller

_BINARY_ONLY = "Only binary classification is supported."
_MAX_CLASSES_COUNTED = 1000
_MAX_CLASSES_SHOWN = 5


def label_column(y: Any, name: str) -> Any:
    """Return `y` as one column, accepting a column vector as scikit-learn does."""
    columns = split_columns(y, name)
    if len(columns) != 1:
        raise ValueError(
            f"{name} should be a 1d array of labels, but has {len(columns)} columns. {_BINARY_ONLY}"
        )
    title, column = columns[0]
    if title:
        warn_caller(
            f"A column-vector {name} was passed when a 1d array was expected. Please change the "
            f"shape of {name} to (n_samples, ), for example using ravel().",
            DataConversionWarning,
        )
    return column


def encode_labels(y: Any, n_rows: int, *, present: Mask | None = None) -> Factors:
    """Return a code of 0 or 1 for each row, and the two sorted classes.

    Rows where `present` is false are not read: they add no class, and get code 0.
    """
    codes, classes = _encode_up_to_two_classes(y, "y", n_rows, present)
    if len(classes) < 2:
        where = "" if present is None else " among the rows of positive sample_weight"
        raise ValueError(
            f"y has only one class ({classes.tolist()[0]!r}){where}; two classes are needed."
        )
    if isinstance(y, list | tuple) and isinstance(classes[0], str):
        classes = classes.astype(str)  # What scikit-learn makes of a list of text.
    return codes, classes


def plain_labels(y: Any, n_rows: int, present: Mask | None) -> NDArray[Any]:
    """Return labels of any number of classes as an array that scikit-learn's metrics can read.

    Rows where `present` is false are not read, and get the first class.
    """
    column = label_column(y, "y")
    check_length(column, n_rows, "y")
    codes, classes = factorize_labels(select_rows(column, present), "y")
    return classes[restore_rows(codes, present)]


def positive_index(classes: list[Any], pos_label: Any) -> int:
    """Return the position of the positive class among two sorted classes."""
    if pos_label is None:
        return 1
    if np.ndim(pos_label) != 0 or pos_label not in classes:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {classes}.")
    return classes.index(pos_label)


def encode_outcomes(
    y_true: Any,
    y_pred: Any,
    n_rows: int,
    *,
    pos_label: Any,
    present: Mask | None = None,
) -> tuple[Codes, Codes, NDArray[Any], int]:
    """Return the codes of both, the sorted classes seen, and the position of the positive one."""
    true_codes, true_classes = _encode_up_to_two_classes(y_true, "y_true", n_rows, present)
    pred_codes, pred_classes = _encode_up_to_two_classes(y_pred, "y_pred", n_rows, present)
    true_names, pred_names = true_classes.tolist(), pred_classes.tolist()
    check_one_kind(true_names + pred_names, "y_true and y_pred")
    classes = sorted({*true_names, *pred_names})
    if len(classes) > 2:
        raise ValueError(
            f"y_true has the classes {true_names} but y_pred has {pred_names}: together "
            f"{len(classes)} classes. {_BINARY_ONLY} Code both in the same way."
        )
    if len(classes) == 2:
        positive = positive_index(classes, pos_label)
    elif pos_label is None:
        raise ValueError(
            f"y_true and y_pred have only one class ({classes[0]!r}). Pass pos_label to say "
            "whether it is the positive one."
        )
    else:
        label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
        check_one_kind([*classes, label], "y_true and pos_label")
        positive = int(label != classes[0])
    # A column with one class has only the code 0, which that class may not have among both's.
    labels = true_codes if true_names[0] == classes[0] else true_codes + 1
    predictions = pred_codes if pred_names[0] == classes[0] else pred_codes + 1
    return labels, predictions, np.fromiter(classes, dtype=object), positive


def factorize_labels(column: Any, name: str) -> Factors:
    """Factorize a column of any number of classes, but refuse one that holds scores."""
    try:
        codes, classes = factorize(column, name, _MAX_CLASSES_COUNTED)
    except TooManyValuesError as error:
        raise ValueError(
            f"{_BINARY_ONLY} {error} It looks continuous: pass class labels, not scores."
        ) from None
    if any(isinstance(label, float) and not label.is_integer() for label in classes.tolist()):
        raise ValueError(
            f"Unknown label type: {name} is continuous. Pass class labels, not scores, "
            "probabilities or regression targets."
        )
    return codes, classes


def _encode_up_to_two_classes(y: Any, name: str, n_rows: int, present: Mask | None) -> Factors:
    column = label_column(y, name)
    check_length(column, n_rows, name)
    codes, classes = factorize_labels(select_rows(column, present), name)
    if len(classes) > 2:
        shown = ", ".join(map(repr, classes[:_MAX_CLASSES_SHOWN].tolist()))
        raise ValueError(
            f"{_BINARY_ONLY} {name} is multiclass: it has {len(classes)} classes, among them "
            f"{shown}."
        )
    return restore_rows(codes, present), classes
