"""The group model beside a learner that we do not know: an additive logistic model of any table."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction import FeatureHasher

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._base.state import record
from fairmargin._estimators.linear import FairLogisticRegression
from fairmargin._wrapper.libraries import chained
from fairmargin._wrapper.read_columns import read_columns, table_columns

#: A wider table gets no bends, and a stronger penalty.
_NARROW_COLUMNS = 64
#: In standard deviations: where a column's effect may bend, and where it ends.
_BENDS, _FARTHEST = (-1.0, 0.0, 1.0), 5.0
_HASHED_TOKENS = 2**15
_MISSING = ("none", "nan", "<na>", "nat")


def additive_model(X: Any, scores_of: Callable[[Any], FloatArray] | None) -> Any:
    """Return an unfitted model of rows like `X`, on the columns that `scores_of` depends on.

    A wrapped pipeline may drop a column, such as the sensitive one, which must then stay out.
    """
    read = read_columns(X, scores_of)
    is_wide = len(read) > _NARROW_COLUMNS and not sparse.issparse(X)
    strength = 1 / len(read) ** 0.5 if is_wide else 1.0
    return chained(AdditiveFeatures(read), FairLogisticRegression(strength, constraint=None))


@record("additive features")
@dataclass(repr=False, eq=False)
class AdditiveFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A number becomes a broken line and a flag for missing. All else becomes hashed words.

    A sparse matrix is only scaled.
    """

    columns: Codes
    #: By column, for those that hold numbers: their mean and standard deviation.
    moments: dict[int, tuple[float, float]] | None = None
    #: Those of a sparse matrix.
    scales: FloatArray | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        if sparse.issparse(X):
            largest = abs(self._finite(X)).max(axis=0).toarray().ravel()
            self.scales = 1 / np.where(largest > 0, largest, 1)
            return self
        every, self.moments = table_columns(X), {}
        for j in self.columns.tolist():
            if (values := _numbers(every[j])) is not None:
                finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
                self.moments[j] = float(finite.mean()), float(finite.std()) or 1.0
        return self

    def transform(self, X: Any) -> Any:
        if self.scales is not None:
            return self._finite(X) @ sparse.diags_array(self.scales)
        every = table_columns(X.toarray() if sparse.issparse(X) else X)
        dense, hashed = [np.zeros(len(every[0]))], []
        for j in self.columns.tolist():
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

    def _finite(self, X: Any) -> Any:
        """Return the columns as a sparse matrix, and an empty one in case there are none."""
        kept = sparse.csr_array(X, dtype=np.float64)[:, self.columns]
        kept.data[~np.isfinite(kept.data)] = 0
        kept.resize(kept.shape[0], len(self.columns) + 1)
        return kept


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
    places = [place_of.setdefault(_text(value), len(place_of)) for value in np.asarray(column)]
    tokens = [{text, *re.findall(r"\w+", text.casefold())} for text in place_of]
    rows = ([(f"{position} {each}", len(own) ** -0.5) for each in sorted(own)] for own in tokens)
    return FeatureHasher(_HASHED_TOKENS, input_type="pair").transform(rows)[places]


def _text(value: Any) -> str:
    """One missing value turns a whole column's integers into floats, which must not matter."""
    text = repr(float(value)) if isinstance(value, Real) else str(value)
    return "" if text.casefold() in _MISSING else text
