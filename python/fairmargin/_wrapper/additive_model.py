"""The response beside a learner that we do not know: an additive logistic model of any table."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import MaxAbsScaler

from fairmargin._base.arrays import FloatArray
from fairmargin._base.state import record
from fairmargin._data.containers import split_columns
from fairmargin._estimators.linear import FairLogisticRegression
from fairmargin._wrapper.libraries import chained

#: A wider table gets no bends, and a stronger penalty.
_NARROW_COLUMNS = 64
#: In standard deviations: where a column's effect may bend, and where it ends.
_BENDS, _FARTHEST = (-1.0, 0.0, 1.0), 5.0
_HASHED_TOKENS = 2**15
#: Finding the columns that a learner reads takes a prediction for each, of this many rows in all.
_PROBED_ROWS, _MOST_PROBED_COLUMNS = 2**15, 1024


def additive_model(X: Any, scores_of: Callable[[Any], FloatArray] | None) -> Any:
    """Return an unfitted model of rows like `X`, on the columns that `scores_of` depends on.

    A wrapped pipeline may drop a column, such as the sensitive one, which must then stay out.
    """
    if sparse.issparse(X):
        return chained(MaxAbsScaler(), FairLogisticRegression(constraint=None))
    width = len(_columns(X))
    read = list(range(width))
    if scores_of is not None and 1 < width <= _MOST_PROBED_COLUMNS:
        X = X[: _PROBED_ROWS // width]
        scores = scores_of(X)
        read = [j for j in read if not np.allclose(scores_of(_shifted(X, j)), scores, 0, 1e-12)]
    strength = 1.0 if len(read) <= _NARROW_COLUMNS else 1 / len(read) ** 0.5
    return chained(AdditiveFeatures(read), FairLogisticRegression(strength, constraint=None))


@record("additive features")
@dataclass(repr=False, eq=False)
class AdditiveFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A number becomes a broken line and a flag for missing. All else becomes hashed words."""

    columns: list[int]
    #: By column, for those that hold numbers: their mean and standard deviation.
    moments: dict[int, tuple[float, float]] | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        every = _columns(X)
        self.moments = {}
        for j in self.columns:
            if (values := _numbers(every[j])) is not None:
                finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
                self.moments[j] = float(finite.mean()), float(finite.std()) or 1.0
        return self

    def transform(self, X: Any) -> Any:
        every = _columns(X)
        dense, hashed = [np.zeros(len(every[0]))], []
        for j in self.columns:
            if not self.moments or j not in self.moments:
                hashed.append(_hashed(every[j], j))
                continue
            if (values := _numbers(every[j])) is None:
                raise ValueError(f"Column {j} of X held numbers in fit, but now holds others.")
            mean, deviation = self.moments[j]
            dense.append(
                z := np.nan_to_num(((values - mean) / deviation).clip(-_FARTHEST, _FARTHEST))
            )
            if len(self.columns) <= _NARROW_COLUMNS:
                dense += [np.isnan(values) * 1.0, *((z - bend).clip(0) for bend in _BENDS)]
        numbers = np.column_stack(dense)
        return sparse.hstack([numbers, sum(hashed)], format="csr") if hashed else numbers


def _columns(X: Any) -> list[Any]:
    if sparse.issparse(X):
        X = X.toarray()
    if isinstance(X, np.ndarray) and X.ndim > 2:
        X = X.reshape(len(X), -1)
    return [column for _, column in split_columns(X, "X")]


def _numbers(column: Any) -> FloatArray | None:
    if isinstance(column, nw.Series):
        is_numeric = column.dtype.is_numeric() or column.dtype == nw.Boolean
        return np.asarray(column.cast(nw.Float64), np.float64) if is_numeric else None
    try:
        return None if column.dtype.kind in "US" else np.asarray(column, np.float64)
    except (TypeError, ValueError):
        return None


def _hashed(column: Any, position: int) -> Any:
    """A category counts as a whole, and a text by its words. Each row has unit length."""
    place_of: dict[str, int] = {}
    places = [place_of.setdefault(str(value), len(place_of)) for value in np.asarray(column)]
    tokens = [{text, *re.findall(r"\w+", text.casefold())} for text in place_of]
    rows = ([(f"{position} {each}", len(own) ** -0.5) for each in sorted(own)] for own in tokens)
    return FeatureHasher(_HASHED_TOKENS, input_type="pair").transform(rows)[places]


def _shifted(X: Any, position: int) -> Any:
    """Return a copy in which each row has another's value in one column."""
    order = np.random.default_rng(0).permutation(len(X))
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        return frame.with_columns(frame.get_column(frame.columns[position])[order]).to_native()
    shifted = np.array(X, dtype=object if isinstance(X, list) else None, order="C")
    flat = shifted.reshape(len(X), -1)
    flat[:, position] = flat[order, position]
    return shifted.tolist() if isinstance(X, list) else shifted
