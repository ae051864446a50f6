"""Finds the columns on which a fitted learner's score depends, by changing each in a few rows."""

from collections.abc import Callable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from fairmargin._base.arrays import Codes, FloatArray
from fairmargin._data.containers import split_columns
from fairmargin._delegate.rows import take_rows

#: So many rows are scored in all, and between these many for each column.
_ROWS_IN_ALL, _ROWS_OF_A_COLUMN = 2**14, (2, 512)
_ENTRIES_AT_ONCE = 2**22


def table_columns(X: Any) -> list[Any]:
    if isinstance(X, np.ndarray) and X.ndim > 2:
        X = X.reshape(len(X), -1)
    return [column for _, column in split_columns(X, "X")]


def read_columns(X: Any, scores_of: Callable[[Any], FloatArray] | None) -> Codes:
    """Without `scores_of`, return all. `X` is a sample of the training rows."""
    if isinstance(X, list) and isinstance(X[0], Mapping):
        raise ValueError(
            "FairClassifierCV cannot tell which keys of these rows the estimator reads. Put its "
            "vectoriser in a Pipeline around the rest, or pass response_estimator."
        )
    if is_sparse := sparse.issparse(X):
        X = X.tocsr()
        columns, n_rows, row_size = np.unique(X.indices), X.shape[0], 1 + X.nnz // X.shape[0]
    else:
        columns = np.arange(row_size := len(table_columns(X)))
        n_rows = len(X)
    if scores_of is None or len(columns) < 2:
        return columns
    repeats = int(np.clip(_ROWS_IN_ALL // len(columns), *_ROWS_OF_A_COLUMN))
    batches = min(len(columns), 1 + len(columns) * repeats * row_size // _ENTRIES_AT_ONCE)
    rng, found = np.random.default_rng(0), []
    for batch in np.array_split(columns, batches):
        rows = rng.integers(n_rows, size=(len(batch), repeats))
        changed = (_changed_sparse if is_sparse else _changed_dense)(X, rows, batch)
        moves = scores_of(changed) - scores_of(take_rows(X, rows.ravel()))
        found.append(batch[np.abs(moves).reshape(len(batch), -1).max(axis=1) > 1e-12])
    return np.concatenate(found)


def _changed_sparse(X: Any, rows: Codes, columns: Codes) -> Any:
    """`rows[k]` get 1 added in `columns[k]`."""
    starts = np.arange(rows.size + 1, dtype=columns.dtype)
    ones = np.ones(rows.size, X.dtype), np.repeat(columns, rows.shape[1]), starts
    return X[rows.ravel()] + type(X)(ones, shape=(rows.size, X.shape[1]))


def _changed_dense(X: Any, rows: Codes, columns: Codes) -> Any:
    """`rows[k]` get, in `columns[k]`, values from all over that column."""
    every, sources = table_columns(X), {}
    for k, column in enumerate(columns.tolist()):
        firsts = np.unique(np.asarray(every[column]).astype(str), return_index=True)[1]
        sources[column] = rows.copy()
        sources[column][k] = firsts[
            np.linspace(0, len(firsts) - 1, rows.shape[1]).round().astype(int)
        ]
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        changes = (frame.get_column(frame.columns[j])[own.ravel()] for j, own in sources.items())
        return frame[rows.ravel()].with_columns(*changes).to_native()
    whole = np.array(X, dtype=object if isinstance(X, list) else None)
    flat = whole.reshape(len(X), -1)
    changed = flat[rows.ravel()]
    for column, own in sources.items():
        changed[:, column] = flat[own.ravel(), column]
    changed = changed.reshape(-1, *whole.shape[1:])
    return changed.tolist() if isinstance(X, list) else changed
