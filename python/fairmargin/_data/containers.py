"""Takes columns out of lists, arrays and data frames, without importing pandas or polars."""

import sys
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fairmargin._base.arrays import Mask

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Columns:
    """Columns that are already split, and that are a part or a summary of more rows."""

    #: As from `split_columns`.
    titled: list[tuple[str, Any]]
    n_rows_in_all: int
    #: As from `category_orders`, which the columns here may no longer show.
    orders: list[list[Any] | None] | None = None


def is_instance_of(value: object, library: str, class_name: str) -> bool:
    """Test against a class of an optional library; one that isn't loaded has no instances."""
    cls = getattr(sys.modules.get(library), class_name, None)
    return cls is not None and isinstance(value, cls)


def is_dask(value: object) -> bool:
    """Whether this is a Dask array, data frame or series."""
    return hasattr(type(value), "__dask_graph__") and (
        is_instance_of(value, "dask.array", "Array")
        or is_instance_of(value, "dask.dataframe", "DataFrame")
        or is_instance_of(value, "dask.dataframe", "Series")
    )


def refuse_dask(value: object, name: str) -> None:
    """Keep NumPy from gathering a Dask collection in this process."""
    if is_dask(value):
        raise ValueError(
            f"{name} is a Dask collection, which this call would have to gather in one process. "
            "FairLogisticRegression, FairLinearSVC, FBIClassifier and FairProjection fit on Dask "
            f"collections, provided that X is one. If {name} fits in memory, call its compute()."
        )


def check_same_index(**inputs: object) -> None:
    """Refuse pandas inputs whose rows pair up differently by label than by position."""
    indexes = [
        (name, value.index)  # type: ignore[attr-defined]
        for name, value in inputs.items()
        if is_instance_of(value, "pandas", "Series") or is_instance_of(value, "pandas", "DataFrame")
    ]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        # Unequal lengths get a clearer message of their own.
        if len(index) == len(first_index) and not index.equals(first_index):
            raise ValueError(
                f"The pandas indexes of {first_name} and {name} differ, so their rows may not "
                "correspond. Align them with .loc or .reindex, or use .to_numpy() to pair rows "
                "by position."
            )


def check_length(column: Any, n_rows: int, name: str) -> None:
    """Refuse a column that hasn't one entry for each row."""
    if len(column) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(column)} rows, "
            f"but {n_rows} were expected."
        )


def split_columns(data: Any, name: str) -> list[tuple[str, Any]]:
    """Return (title, column) pairs. A column is a 1-D array, or a pandas or polars Series."""
    if type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind not in "OV":
        return [("", data)]
    if isinstance(data, Columns):
        return data.titled
    refuse_dask(data, name)
    if any(is_instance_of(data, "pandas", kind) for kind in ("Categorical", "CategoricalIndex")):
        data = sys.modules["pandas"].Series(data)
    if is_instance_of(data, "pandas", "DataFrame"):
        return [(str(title), column) for title, column in data.items()]
    if is_instance_of(data, "polars", "DataFrame"):
        return [(column.name, column) for column in data.get_columns()]
    if is_instance_of(data, "polars", "Series"):
        if not data.dtype.is_nested():
            return [("", data)]
        if hasattr(data.dtype, "fields"):
            return split_columns(data.struct.unnest(), name)
        data = data.to_list()
    elif is_instance_of(data, "pandas", "Series") and data.dtype != object:
        return [("", data)]

    array = _as_array(data, name)
    if array.ndim == 1 and array.dtype.names:
        return [(field, array[field]) for field in array.dtype.names]
    if array.ndim == 1:
        return [("", array)]
    if array.ndim == 2:
        return [(f"column {j}", array[:, j]) for j in range(array.shape[1])]
    found = f"shape {array.shape}" if array.ndim else type(data).__name__
    raise ValueError(f"{name} must be an array-like with one entry for each row; got {found}.")


def count_rows(data: Any, name: str) -> int:
    columns = split_columns(data, name)
    return len(columns[0][1]) if columns else 0


def category_orders(data: Any, name: str) -> list[list[Any] | None]:
    """Return, for each column, its categories if the user has put them in an order."""
    if isinstance(data, Columns) and data.orders is not None:
        return data.orders
    dtypes = [column.dtype for _, column in split_columns(data, name)]
    return [
        dtype.categories.to_list()
        if is_instance_of(dtype, "polars", "Enum") or getattr(dtype, "ordered", False)
        else None
        for dtype in dtypes
    ]


def select_rows(column: Any, keep: Mask | None) -> Any:
    """Return the rows of a column where `keep` is true, or all of them if it is None."""
    if keep is None:
        return column
    return column.filter(keep) if is_instance_of(column, "polars", "Series") else column[keep]


def restore_rows(codes: NDArray[Scalar], keep: Mask | None) -> NDArray[Scalar]:
    """Undo `select_rows`. Rows that were left out get code 0, which is safe to index with."""
    if keep is None:
        return codes
    restored = np.zeros(len(keep), dtype=codes.dtype)
    restored[keep] = codes
    return restored


def _as_array(data: Any, name: str) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray) and data.dtype.names is None and data.mask.any():
        return np.where(data.mask, np.array(None), data.data.astype(object))
    # Left to choose a type, NumPy would turn [1, "1", nan] into text and merge the first two.
    array = np.array(data, dtype=object) if isinstance(data, list | tuple) else np.asarray(data)
    if array.dtype == object and array.ndim == 1 and len(array) and _is_row(array[0]):
        if not all(_is_row(row) and len(row) == len(array[0]) for row in array):
            raise ValueError(f"The rows of {name} do not all have the same number of columns.")
        return np.array([tuple(row) for row in array], dtype=object)
    return array


def _is_row(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
