"""Takes columns out of lists, arrays and, through narwhals, any library's data frames."""

import sys
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    get_pandas,
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
)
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
            "FairLogisticRegression, FairLinearSVC, FBIClassifier, FairRidge and FairProjection "
            f"fit on Dask collections, provided that X is one. If {name} fits in memory, call its "
            "compute()."
        )


def check_same_index(**inputs: Any) -> None:
    """Refuse pandas inputs whose rows pair up differently by label than by position."""
    natives = {
        name: nw.to_native(value, pass_through=True)
        for name, value in inputs.items()
        if not isinstance(value, np.ndarray | None)
    }
    indexes = [
        (name, value.index)
        for name, value in natives.items()
        if is_pandas_like_series(value) or is_pandas_like_dataframe(value)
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


def check_not_shuffled(**inputs: Any) -> None:
    """Refuse only an index that is another's in a new order. Unrelated ones pair by position."""
    frames = {
        name: value
        for name, value in inputs.items()
        if nw.dependencies.is_pandas_like_index(getattr(value, "index", None))
    }
    for (first, a), (second, b) in combinations(frames.items(), 2):
        if not a.index.equals(b.index) and a.index.isin(b.index).all():
            check_same_index(**{first: a, second: b})


def check_length(column: Any, n_rows: int, name: str) -> None:
    """Refuse a column that hasn't one entry for each row."""
    if len(column) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {len(column)} rows, "
            f"but {n_rows} were expected."
        )


def split_columns(data: Any, name: str) -> list[tuple[str, Any]]:
    """Return (title, column) pairs. A column is a 1-D array, or a narwhals Series."""
    if type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind not in "OV":
        return [("", data)]
    if isinstance(data, Columns):
        return data.titled
    refuse_dask(data, name)
    data = nw.to_native(data, pass_through=True)
    if is_pandas_like_dataframe(data):  # narwhals refuses repeated titles, which do no harm here.
        return [(str(title), _as_series(column)) for title, column in data.items()]
    if is_instance_of(data, "pandas", "Categorical") or is_instance_of(
        data, "pandas", "CategoricalIndex"
    ):
        data = get_pandas().Series(data)
    if is_into_dataframe(data):
        return [(each.name, each) for each in nw.from_native(data, eager_only=True).iter_columns()]
    if is_into_series(data) and not (is_pandas_like_series(data) and data.dtype == object):
        series = _as_series(data)
        if not series.dtype.is_nested():
            return [("", series)]
        if isinstance(series.dtype, nw.Struct):
            return [(field.name, series.struct.field(field.name)) for field in series.dtype.fields]
        data = series.to_list()

    array = _as_array(data, name)
    if array.ndim == 1 and array.dtype.names:
        return [(field, array[field]) for field in array.dtype.names]
    if array.ndim == 1:
        return [("", array)]
    if array.ndim == 2:
        return [(f"column {j}", array[:, j]) for j in range(array.shape[1])]
    found = f"shape {array.shape}" if array.ndim else type(data).__name__
    raise ValueError(f"{name} must be an array-like with one entry for each row; got {found}.")


def series_name(data: Any) -> str:
    """Return the name of a series, or of a frame's first column. It is empty for an array."""
    if isinstance(data, np.ndarray):  # narwhals would first look for plugins, for some 25 ms.
        return ""
    named = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(named, nw.DataFrame | nw.LazyFrame):
        return str(named.columns[0])
    return str(named.name or "") if isinstance(named, nw.Series) else ""


def count_rows(data: Any, name: str) -> int:
    columns = split_columns(data, name)
    return len(columns[0][1]) if columns else 0


def category_orders(data: Any, name: str) -> list[list[Any] | None]:
    """Return, for each column, its categories if the user has put them in an order."""
    if isinstance(data, Columns) and data.orders is not None:
        return data.orders
    columns = split_columns(data, name)
    return [_order(each) if isinstance(each, nw.Series) else None for _, each in columns]


def _order(column: nw.Series[Any]) -> list[Any] | None:
    if isinstance(column.dtype, nw.Enum):  # So are pandas' ordered categories.
        return list(column.dtype.categories)
    native = column.to_native()
    if column.implementation.is_pyarrow():
        arrow_type = native.type
    else:
        arrow_type = getattr(native.dtype, "pyarrow_dtype", None)
    if getattr(arrow_type, "ordered", False):
        return list(column.to_arrow().dictionary.to_pylist())
    return None


def select_rows(column: Any, keep: Mask | None) -> Any:
    """Return the rows of a column where `keep` is true, or all of them if it is None."""
    if keep is None:
        return column
    return column[np.flatnonzero(keep) if isinstance(column, nw.Series) else keep]


def restore_rows(codes: NDArray[Scalar], keep: Mask | None) -> NDArray[Scalar]:
    """Undo `select_rows`. Rows that were left out get code 0, which is safe to index with."""
    if keep is None:
        return codes
    restored = np.zeros(len(keep), dtype=codes.dtype)
    restored[keep] = codes
    return restored


def _as_series(data: Any) -> nw.Series[Any]:
    series: nw.Series[Any] = nw.from_native(data, series_only=True)
    return series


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
