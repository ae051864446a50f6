"""Labels and predictions, in any coding."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from fairmargin._base.arrays import Codes, Mask
from fairmargin._data.containers import check_length, restore_rows, select_rows, split_columns
from fairmargin._data.factorize import Factors, TooManyValuesError, check_one_kind, factorize
from fairmargin._data.spelling import warn_of_suspect_names
from fairmargin._warnings import warn_caller

_BINARY_ONLY = "Only binary classification is supported."
_FOR_REGRESSION = "For regression there are FairRidge, FairLasso, FairSVR and regression_report."
MAX_CLASSES = 256
#: In place of the positive class, where there are many and none is named.
EVERY_CLASS = -1
_MAX_CLASSES_COUNTED = 1000
_MAX_CLASSES_SHOWN = 5


def label_column(y: Any, name: str) -> Any:
    """Return `y` as one column, accepting a column vector as scikit-learn does."""
    columns = split_columns(y, name)
    if len(columns) != 1:
        raise ValueError(
            f"{name} should be a 1d array, with one value a row, but has {len(columns)} columns."
        )
    title, column = columns[0]
    if title:
        warn_caller(
            f"A column-vector {name} was passed when a 1d array was expected. Please change the "
            f"shape of {name} to (n_samples, ), for example using ravel().",
            DataConversionWarning,
        )
    return column


def encode_labels(
    y: Any,
    n_rows: int,
    *,
    present: Mask | None = None,
    takes_many: bool = False,
    most_classes: int = MAX_CLASSES,
) -> Factors:
    """Return a code for each row, and the sorted classes: two, unless `takes_many`.

    Rows where `present` is false are not read: they add no class, and get code 0.
    """
    codes, classes = _encode_classes(y, "y", n_rows, present, takes_many, most_classes)
    warn_of_suspect_labels(classes.tolist(), "y")
    if len(classes) < 2:
        where = "" if present is None else " among the rows of positive sample_weight"
        raise ValueError(
            f"y has only one class ({classes.tolist()[0]!r}){where}; two classes are needed."
        )
    if isinstance(y, list | tuple) and isinstance(classes[0], str):
        classes = classes.astype(str)  # What scikit-learn makes of a list of text.
    return codes, classes


def warn_of_suspect_labels(classes: list[Any], subject: str) -> None:
    warn_of_suspect_names(dict.fromkeys(classes), subject, "class", "classes")


def plain_labels(y: Any, n_rows: int, present: Mask | None, known: list[Any]) -> NDArray[Any]:
    """Return labels of any number of classes as an array that scikit-learn's metrics can read.

    Rows where `present` is false are not read, and get the first class. `known` are a model's.
    """
    column = label_column(y, "y")
    check_length(column, n_rows, "y")
    codes, classes = factorize_labels(select_rows(column, present), "y")
    warn_of_suspect_labels([*known, *classes.tolist()], "y, with the model's classes,")
    return classes[restore_rows(codes, present)]


def positive_index(classes: list[Any], pos_label: Any) -> int:
    """Return the position of the positive class among the sorted classes, or `EVERY_CLASS`."""
    if pos_label is None:
        return EVERY_CLASS if len(classes) > 2 else 1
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
    takes_many: bool = False,
) -> tuple[Codes, Codes, NDArray[Any], int]:
    """Return the codes of both, the sorted classes seen, and the position of the positive one.

    If `y_true` is None, all its codes are the positive class's.
    """
    if y_true is not None:
        true_codes, true_classes = _encode_classes(y_true, "y_true", n_rows, present, takes_many)
    pred_codes, pred_classes = _encode_classes(y_pred, "y_pred", n_rows, present, takes_many)
    if y_true is None:
        true_codes, true_classes = pred_codes, pred_classes
    true_names, pred_names = true_classes.tolist(), pred_classes.tolist()
    check_one_kind(true_names + pred_names, "y_true and y_pred")
    classes = sorted({*true_names, *pred_names})
    strangers = sorted({*pred_names} - {*true_names})
    if len(classes) > 2 and (len(true_names) <= 2 or strangers == pred_names):
        raise ValueError(
            f"y_true has the classes {reprlib.repr(true_names)} but y_pred has "
            f"{reprlib.repr(pred_names)}: together {len(classes)} classes. Code both in the same "
            "way, and pass labels, not scores."
        )
    warn_of_suspect_labels(classes, "y_pred" if y_true is None else "y_true, with y_pred,")
    if len(classes) > 2 and strangers:
        warn_caller(
            f"y_pred has classes that y_true lacks: {reprlib.repr(strangers)}. Check that both are "
            "coded in the same way."
        )
    if len(classes) >= 2:
        positive = positive_index(classes, pos_label)
    elif pos_label is None:
        subject = "y_pred has" if y_true is None else "y_true and y_pred have"
        raise ValueError(
            f"{subject} only one class ({classes[0]!r}). Pass pos_label to say whether it is the "
            "positive one."
        )
    else:
        label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
        check_one_kind([*classes, label], "y_true and pos_label")
        positive = int(label != classes[0])
    labels, predictions = (
        codes if names == classes else np.array(list(map(classes.index, names)))[codes]
        for codes, names in ((true_codes, true_names), (pred_codes, pred_names))
    )
    if y_true is None:
        labels = np.full(n_rows, max(positive, 0))
    return labels, predictions, np.fromiter(classes, dtype=object), positive


def encode_incumbent(
    incumbent: Any, n_rows: int, classes: list[Any], pos_label: Any, present: Mask | None
) -> Codes:
    """Return another model's predictions as positions in the classes of `encode_outcomes`."""
    codes, found = _encode_classes(incumbent, "incumbent", n_rows, present, True)
    names = found.tolist()
    check_one_kind(classes + names, "y_pred and incumbent")
    if len(classes) == 1:  # The second class is pos_label, or else whichever comes up.
        classes = [*dict.fromkeys([*classes, pos_label, *names])][:2]
    if strangers := [name for name in names if name not in classes]:
        raise ValueError(
            f"incumbent has {reprlib.repr(strangers)}, but the classes are "
            f"{reprlib.repr(classes)}. Pass that model's predicted labels, coded as y_pred is."
        )
    positions: Codes = np.array([classes.index(name) for name in names])[codes]
    return positions


def factorize_labels(column: Any, name: str, most: int = 0) -> Factors:
    """Factorize a column of any number of classes, but refuse one that holds scores."""
    try:
        codes, classes = factorize(column, name, max(most, _MAX_CLASSES_COUNTED))
    except TooManyValuesError as error:
        raise ValueError(
            f"{error} It looks continuous: pass class labels, not scores. {_FOR_REGRESSION}"
        ) from None
    if any(isinstance(label, float) and not label.is_integer() for label in classes.tolist()):
        raise ValueError(
            f"Unknown label type: {name} is continuous. Pass class labels, not scores, "
            f"probabilities or regression targets. {_FOR_REGRESSION}"
        )
    return codes, classes


def _encode_classes(
    y: Any, name: str, n_rows: int, present: Mask | None, takes_many: bool, most: int = MAX_CLASSES
) -> Factors:
    column = label_column(y, name)
    check_length(column, n_rows, name)
    codes, classes = factorize_labels(select_rows(column, present), name, most)
    if takes_many and len(classes) > most:
        raise ValueError(
            f"{name} has {len(classes)} classes, and the limit is {most}. {_FOR_REGRESSION}"
        )
    if len(classes) > 2 and not takes_many:
        shown = ", ".join(map(repr, classes[:_MAX_CLASSES_SHOWN].tolist()))
        raise ValueError(
            f"{_BINARY_ONLY} {name} is multiclass: it has {len(classes)} classes, among them "
            f"{shown}."
        )
    return restore_rows(codes, present), classes
