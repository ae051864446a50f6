"""Safe conversion of any SciPy sparse matrix to the CSR form that the core reads.

SciPy's converters trust a matrix's indices, and its own `check_format` rewrites the matrix, so
the structure is checked here first.
"""

from typing import Any

import numpy as np
from scipy import sparse


def as_csr(X: Any) -> Any:
    """Return `X` as float32 or float64 CSR, sharing what it can and never writing to `X`."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got a sparse {X.ndim}D array. Reshape your data.")
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    for count, noun in zip(X.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(
                f"Found array with 0 {noun}(s) (shape={X.shape}) while a minimum of 1 is required."
            )
    _check_structure(X)
    if X.format != "csr":
        X = X.tocsr()
        _check_structure(X)  # LIL's column numbers are copied unread.

    value_type = np.float32 if X.dtype == np.float32 else np.float64
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    data = np.require(X.data, value_type, ["C", "ALIGNED"])
    indices = np.require(X.indices, index_type, ["C", "ALIGNED"])
    indptr = np.require(X.indptr, index_type, ["C", "ALIGNED"])
    n_stored = int(indptr[-1])
    if data is X.data and indices is X.indices and indptr is X.indptr and len(data) == n_stored:
        return X
    return sparse.csr_array((data[:n_stored], indices[:n_stored], indptr), shape=X.shape)


def _check_structure(X: Any) -> None:
    n_rows, n_columns = X.shape
    if X.format in ("csr", "csc"):
        _require(X.data.ndim == 1, "its values are not one-dimensional")
        _check_compressed(X, *(X.shape if X.format == "csr" else (n_columns, n_rows)))
    elif X.format == "bsr":
        _require(X.data.ndim == 3 and 0 not in X.data.shape[1:], "its values are not blocks")
        height, width = X.data.shape[1:]
        _require(n_rows % height == n_columns % width == 0, "its blocks do not tile its shape")
        _check_compressed(X, n_rows // height, n_columns // width)
    elif X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _require(indices.shape == X.data.shape, "its indices and values differ in number")
            _check_indices(indices, size)
    elif X.format == "dia":
        is_paired = X.data.ndim == 2 and X.offsets.shape == X.data.shape[:1]
        _require(is_paired, "its offsets and diagonals differ in number")
        _require(len(np.unique(X.offsets)) == len(X.offsets), "an offset is repeated")
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        is_paired = len(lengths) == n_rows and lengths == list(map(len, X.data))
        _require(is_paired, "its indices and values differ in number")


def _check_compressed(X: Any, n_major: int, n_minor: int) -> None:
    indptr = X.indptr
    _require(indptr.dtype.kind == "i", "indptr is not made of signed integers")
    _require(indptr.shape == (n_major + 1,), "the length of indptr does not match its shape")
    _require(X.indices.shape == X.data.shape[:1], "its indices and values differ in number")
    _require(indptr[0] == 0 and indptr[-1] <= len(X.indices), "indptr is out of range")
    _require((indptr[:-1] <= indptr[1:]).all(), "indptr decreases")
    _check_indices(X.indices[: indptr[-1]], n_minor)


def _check_indices(indices: Any, size: int) -> None:
    _require(indices.ndim == 1 and indices.dtype.kind == "i", "its indices are not signed integers")
    is_in_range = len(indices) == 0 or (indices.min() >= 0 and int(indices.max()) < size)
    _require(is_in_range, "an index is out of range")


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(f"X is a malformed sparse matrix: {fault}.")
