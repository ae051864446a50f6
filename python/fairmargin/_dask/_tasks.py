"""The few things that are asked of Dask's scheduler, whichever one is active."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

#: A `dask.delayed` value.
Lazy = Any

_FAN_IN = 8
# Dask spills at 0.6 of a limit, and counts twice the rows that the caller has persisted as well.
_KEPT_SHARE_OF_MEMORY = 0.25


def _dask() -> Any:
    import dask

    return dask


def task(function: Callable[..., Any], *inputs: Any, **constants: Any) -> Lazy:
    """Call a pure function later. Only `inputs` may be lazy.

    Pass no list of lazy values: Dask optimises its graph anew, and lets go of the futures in it.
    """
    # The scheduler estimates a task's time from those whose keys begin with the same words.
    name = f"fairmargin_{function.__name__.strip('_')}"
    call = _dask().delayed(partial(function, **constants), name=name)
    return call(*inputs, dask_key_name=f"{name}-{uuid4().hex}")


def literal(value: Any) -> Lazy:
    """Wrap a value without searching or hashing it."""
    return _dask().delayed(value, name=f"fairmargin_rows-{uuid4().hex}", traverse=False)


def lazy_keys(graph: dict[Any, Any]) -> Callable[[Any], Lazy]:
    """Return a function that gives the value of any key in this graph."""
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    layer = f"fairmargin_graph-{uuid4().hex}"
    return partial(Delayed, dsk=HighLevelGraph.from_collections(layer, graph), layer=layer)


def compute(values: Sequence[Lazy]) -> list[Any]:
    return list(_dask().compute(*values))


def persist(values: Sequence[Lazy]) -> list[Lazy]:
    """Keep results on the workers. The scheduler keeps their recipes, to replace any it loses."""
    return list(_dask().persist(*values))


def fold(combine: Callable[..., Any], values: Sequence[Lazy]) -> Any:
    """Compute `combine(*values)` as a tree whose shape, and so rounding, is always the same."""
    while True:
        starts = range(0, len(values), _FAN_IN)
        values = [task(combine, *values[start : start + _FAN_IN]) for start in starts]
        if len(values) == 1:
            return compute(values)[0]


def workers_can_keep(n_bytes: int) -> bool:
    """Whether a cluster is in use, and its memory limits leave ample room for this much."""
    client = getattr(_dask().base.get_scheduler(), "__self__", None)
    if client is None or not hasattr(client, "scheduler_info"):
        return False
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    memory: int = sum(worker["memory_limit"] or 0 for worker in workers)
    return n_bytes <= _KEPT_SHARE_OF_MEMORY * memory


def size_in_bytes(value: Any) -> int:
    from dask.sizeof import sizeof

    measure: Any = sizeof
    return int(measure(value))
