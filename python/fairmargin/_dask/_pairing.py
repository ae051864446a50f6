"""Computes a call's collections together, so that their rows come out in one order.

Dask optimises each column of a frame on its own, and the plan that it picks decides the partitions
and, after a merge, shuffle or sort, the order of the rows. Unoptimised, the columns are cut from
the same tasks, so they are paired in whatever order the rows come.

That cannot hold for an argument without those tasks: one in memory, or an array that Dask made
from an optimised frame. It is paired by position, unless the graphs show that orders can differ.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from fairmargin._dask._tasks import Lazy, compute, lazy_keys, task
from fairmargin._data.containers import is_instance_of

#: A task's key. Those of one collection's partitions are tuples with the same first item.
_Key = Any

_REMEDY = (
    "so their rows may be in different orders. Pass columns of one Dask frame, without "
    "to_dask_array(), .values or compute(). Or call frame = frame.persist() as the last step "
    "before selecting columns."
)


@dataclass(frozen=True, eq=False)
class _Plan:
    """What decides the order of an argument's rows. It is empty for one in memory."""

    #: Outputs of disk and peer-to-peer shuffles, whose order can change each time.
    unordered: set[_Key] = field(default_factory=set)
    #: Outputs of task shuffles and broadcast merges.
    exchanges: set[_Key] = field(default_factory=set)
    #: Values that every partition is combined with: a merge's small table, or a mere statistic.
    broadcasts: set[_Key] = field(default_factory=set)
    #: The numbers of partitions in which its frames are read, if more than one.
    reads: set[int] = field(default_factory=set)
    is_optimised: bool = False


def paired_pieces(
    collections: dict[str, Any], in_memory: list[str]
) -> tuple[dict[str, list[Lazy]], bool]:
    """Return each collection's pieces, and whether their rows can come in a new order each time."""
    graph: dict[_Key, Any] = {}
    keys, plans = {}, {name: _Plan() for name in in_memory}
    for name, collection in collections.items():
        pieces = collection.to_delayed(optimize_graph=False)
        pieces = list(pieces.flat if isinstance(pieces, np.ndarray) else pieces)
        graph |= pieces[0].dask
        keys[name], plans[name] = [piece.key for piece in pieces], _plan_of(pieces[0].dask)
    lazy = lazy_keys(graph)
    for (name, plan), (other_name, other) in permutations(plans.items(), 2):
        # A merge with one small table can order each partition by that table.
        suspects = plan.broadcasts if other_name in in_memory else ()
        if (
            plan.unordered - other.unordered
            or plan.exchanges - other.exchanges
            or any(compute([task(_is_table, lazy(key)) for key in suspects]))
        ):
            raise ValueError(
                f"{name} comes from a shuffle, merge or sort that is computed apart from "
                f"{other_name}, {_REMEDY}"
            )
        # A sort or merge within partitions depends on their bounds, and a fused task hides it.
        if plan.is_optimised and other.reads and plan.reads != other.reads:
            raise ValueError(
                f"{name} is an array from a frame that Dask reads in other partitions than for "
                f"{other_name}, {_REMEDY}"
            )
    is_unordered = any(plan.unordered for plan in plans.values())
    return {name: list(map(lazy, own)) for name, own in keys.items()}, is_unordered


def _plan_of(graph: Any) -> _Plan:
    inputs, is_optimised = _frame_tasks(graph)
    # These shuffles move the rows outside the graph, behind one task that waits for all partitions.
    barriers = {key for key in inputs if _step(key) is None and _siblings(inputs[key])}
    unordered = {key for key in inputs if _step(key) is not None and inputs[key] & barriers}

    gatherers = defaultdict(list)
    for key, own in inputs.items():
        for parts in _siblings(own):
            for sources in _siblings(source for part in parts for source in inputs[part]):
                gatherers[_step(key), sources].append(key)
    # A repartition also splits and joins, but no two of its outputs draw on the same two inputs.
    exchanges = {key for keys in gatherers.values() if len(keys) > 1 for key in keys}

    joins = {key: own for key, own in inputs.items() if len(own) > 1 and key not in unordered}
    uses = Counter((_step(key), each) for key, own in joins.items() for each in own)
    broadcasts = {each for (_, each), count in uses.items() if count > 1}

    steps = _siblings(inputs)
    partitions = set().union(*steps)
    first = [step for step in steps if not any((inputs[key] - step) & partitions for key in step)]
    # A 2D array has two keys for each partition.
    reads = {len({key[1] for key in step}) for step in first} - {1}
    return _Plan(unordered, exchanges, broadcasts, reads, is_optimised)


def _frame_tasks(graph: Any) -> tuple[dict[_Key, set[_Key]], bool]:
    """Return the inputs of each task that belongs to a frame, and whether Dask optimised them."""
    from dask.core import get_deps

    tasks: dict[_Key, Any] = {}
    is_optimised = False
    # A frame's tasks are a single layer. Array operations, which define an order, lie above it.
    for layer in (layer for name, layer in graph.layers.items() if not graph.dependencies[name]):
        # An array notes its shape in its layer, and one from a frame has an unknown length.
        shape = (layer.collection_annotations or {}).get("shape")
        if shape is None or any(map(math.isnan, shape)):
            tasks |= layer
            is_optimised |= shape is not None
    return get_deps(tasks)[0], is_optimised


def _step(key: _Key) -> _Key:
    """Return the collection of which this is a partition, or None."""
    return key[0] if isinstance(key, tuple) and len(key) > 1 else None


def _siblings(keys: Iterable[_Key]) -> list[frozenset[_Key]]:
    """Return the sets of two or more keys that are partitions of one collection."""
    steps = defaultdict(set)
    for key in keys:
        steps[_step(key)].add(key)
    return [frozenset(each) for step, each in steps.items() if step is not None and len(each) > 1]


def _is_table(value: Any) -> bool:
    return is_instance_of(value, "pandas", "DataFrame")
