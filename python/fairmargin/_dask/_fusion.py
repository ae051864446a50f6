"""Makes one task of all the steps that serve a single block.

As separate tasks, the steps from reading a block to summing it are free to run on different
workers, so rows travel, and several blocks wait in memory at once. Dask's own fusion joins chains
only, while X, y and the groups usually branch from one source and meet again.
"""

from collections.abc import Sequence
from typing import Any

from fairmargin._dask._tasks import Lazy, lazy_keys

# A block with more steps of its own probably has a reduction among them, which should be parallel.
_MOST_STEPS = 64


def fused(values: Sequence[Lazy]) -> list[Lazy]:
    """Return equal values, each of whose tasks has absorbed those that nothing else needs."""
    dask = _dask_graphs()
    whole = dask.highlevelgraph.HighLevelGraph.merge(*(value.dask for value in values))
    graph, dependencies = dask.optimization.cull(dict(whole), [value.key for value in values])
    dependents = dask.core.reverse_dict(dependencies)

    def is_plain(key: Any) -> bool:
        """Data, futures and the special tasks of a shuffle stay as they are."""
        node = graph[key]
        return type(node) in (dask.task_spec.Task, dask.task_spec.Alias) and node.key == key

    for key in filter(is_plain, [value.key for value in values]):
        steps = [key]
        for step in steps:
            for source in dependencies[step]:
                is_private = source not in steps and dependents[source] <= set(steps)
                if is_private and is_plain(source) and len(steps) < _MOST_STEPS:
                    steps.append(source)
        graph[key] = dask.task_spec.Task.fuse(*map(graph.pop, steps), key=key)
    lazy = lazy_keys(graph)
    return [lazy(value.key) for value in values]


def _dask_graphs() -> Any:
    import dask.highlevelgraph
    import dask.optimization
    import dask.task_spec

    return dask
