"""Predictions and transforms that stay lazy."""

import copy
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fairmargin._dask._blocks import header_of, with_whole_rows
from fairmargin._data.containers import is_instance_of
from fairmargin._data.features import check_features


def map_rows(
    estimator: Any, method: str, X: Any, *, width: int | None = None, dtype: DTypeLike = np.float64
) -> NDArray[Any]:
    """Return a Dask array of `method` on each block: one value a row, or `width` of them.

    It is annotated as the NumPy array that it stands for, since Dask may be absent.
    """
    check_features(estimator, header_of(X))
    # A copy, so that a later fit does not change a result that is still to be computed.
    model = copy.copy(estimator)
    if getattr(model, "n_jobs", 1) is None:
        model.n_jobs = 1  # Dask already runs a task on each core.
    empty = np.empty((0,) if width is None else (0, width), dtype)
    lazy: NDArray[Any] = _map_blocks(_BlockCall(model, method, empty), X, empty)
    return lazy


def _map_blocks(call: "_BlockCall", X: Any, empty: NDArray[Any]) -> Any:
    if not is_instance_of(X, "dask.array", "Array"):
        return _map_partitions(call, X, empty)
    X = with_whole_rows(X, "X")
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(call, meta=empty, dtype=empty.dtype, **shape)


def _map_partitions(call: "_BlockCall", X: Any, empty: NDArray[Any]) -> Any:
    """Dask's `map_partitions` would optimise X, and part it from the frame's other columns."""
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    pieces = X.to_delayed(optimize_graph=False)
    name = f"{call.__name__}-{uuid4().hex}"
    keys: list[Any] = [(name, k, 0)[: 1 + empty.ndim] for k in range(len(pieces))]
    layer = {key: Task(key, call, TaskRef(p.key)) for key, p in zip(keys, pieces, strict=True)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=pieces[:1])
    chunks = ((np.nan,) * len(pieces), empty.shape[1:])[: empty.ndim]
    return Array(graph, name, chunks, meta=empty)  # type: ignore[no-untyped-call]


class _BlockCall:
    def __init__(self, model: Any, method: str, empty: NDArray[Any]) -> None:
        self._model = model
        self._empty = empty
        self.__name__ = method

    def __call__(self, rows: Any) -> NDArray[Any]:
        if rows.shape[0] == 0:
            return self._empty
        return np.asarray(getattr(self._model, self.__name__)(rows))
